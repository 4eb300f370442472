"""A checksum that runs at the speed of memory, to tell whether weights have changed."""

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import I8, I32, Pointer, Value, Variable, loop

_CHAINS = 4  # registers that are mixed side by side
MOST_BYTES = _CHAINS * 64 + 4  # of a digest


def _mix(state: Variable, words: Value) -> None:
    """Each step can be undone, so a change to one word always shows."""
    product = (state.get() ^ words) * 0x2C1B3C6D
    state.set(product ^ ((product >> 15) & 0x1FFFF))


@routine
def checksum(digest: Pointer, start: Pointer, size: Value) -> None:
    """Of `size` bytes."""
    lanes, start, digest = ir.target().lanes, start.to(I8), digest.to(I32)
    states = [Variable(ir.constant(1, ir.vector_of(I32))) for _ in range(_CHAINS)]
    whole, rest = size & -(4 * lanes * _CHAINS), Variable(ir.constant(1, I32))
    with loop(0, whole, 4 * lanes * _CHAINS) as at:
        for index, state in enumerate(states):
            _mix(state, ((start + at).to(I32) + index * lanes).load())
    with loop(whole, size) as at:
        _mix(rest, start[at].cast("zext", I32))
    for index, state in enumerate(states):
        (digest + index * lanes).store(state.get())
    digest[_CHAINS * lanes] = rest.get()
