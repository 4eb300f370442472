"""Per-sample gradients of a matrix. `torch.bmm` needs its operands copied together, and is slower too."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from torch import Tensor

from gatework.engine.cpu import layout, threads
from gatework.engine.cpu.codegen.structs import to_words
from gatework.engine.cpu.codegen.target import Target, required_host
from gatework.engine.cpu.kernels.per_sample import SLICE, gradients
from gatework.engine.cpu.layout import Buffer, Job, Parameter, Plan, SideInput
from gatework.engine.cpu.runtime import memory, pointers
from gatework.engine.cpu.runtime.launch import Launch, RuntimeArgument
from gatework.engine.cpu.runtime.plan import Arena, odd_stride, scratch_floats
from gatework.engine.cpu.runtime.prepacked import run_whole


def matrix_gradients(blocks: Sequence[Tensor], x: Tensor, samples: int) -> Tensor:
    """(samples, blocks * H, I), from blocks of (T, samples * B, H) and x of (T, samples * B, I)."""
    (steps, batch, inputs), hidden = x.shape, blocks[0].shape[-1]
    target, alive = required_host().with_itemsize(x.itemsize), list[Any]()
    given = pointers.of([x, *blocks], [x.shape, *[(steps, batch, hidden)] * len(blocks)], x.dtype, alive)
    launch, size, _ = _prepare(target, x.shape, hidden, len(blocks), samples, threads.available())
    result = memory.allocator((samples, len(blocks) * hidden, inputs), x.dtype)()
    scratch = memory.scratch(size)
    run_whole(launch, launch.pack(scratch.address, result.data_ptr(), *given))
    return result


@lru_cache(maxsize=64)
def _prepare(
    target: Target, shape: tuple[int, ...], hidden: int, blocks: int, samples: int, available: int
) -> tuple[Launch, int, object]:
    """The launch, its bytes of scratch, and the memory that it points to."""
    steps, batch, inputs = shape
    slots, team, own = steps * batch // samples, Arena(), Arena()
    places = {
        "x": own.take(slots, odd_stride(target, inputs)),
        "input_sums": team.take(slots, odd_stride(target, SLICE)),
        "products": team.take(SLICE, odd_stride(target, inputs)),
    }
    plan = Plan._make([0] * len(Plan._fields))._replace(
        inputs=inputs,
        hidden=hidden,
        bands=samples,
        band_rows=batch // samples,
        groups=min(available, samples * blocks),
        team=1,
        team_floats=team.floats,
        thread_floats=own.floats,
        buffers=[places.get(name, Buffer()) for name in layout.BUFFERS],
        matrices=[],
        parameters=[],
    )
    table = array("q", to_words(plan))
    arguments = [RuntimeArgument(name) for name in ("scratch", "result", "x", *map(str, range(blocks)))]
    scratch, result, x, *given = arguments
    job = Job(
        steps=steps,
        x=layout.Sequence(x, batch * inputs, inputs),
        output=layout.Sequence(),
        plan=table.buffer_info()[0],
        scratch=scratch,
        extras=[SideInput(layout.Sequence(block, batch * hidden, hidden)) for block in given],
        matrices=[Parameter(gradient=result)],
    )
    launch = Launch(target, gradients.address(target), [job], plan.groups, arguments)
    return launch, target.itemsize * scratch_floats(plan), table
