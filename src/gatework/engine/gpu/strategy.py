"""Which launches make up a sweep, and running them.

resident     Small H. One launch runs all steps, and a program holds all the weights on chip.
graph        Programs own slices of the units. Each step is a launch, or up to three where the cell
             mixes units or is projected, and a CUDA graph replays a run of steps.
persistent   The same slices in one launch, meeting at each step. All programs must be resident
             together, so it is used only when asked for, and as a cooperative launch.
"""

import os
import threading
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor
from triton import cdiv, next_power_of_2

from gatework.cells.program import Program
from gatework.engine.gpu import kernels, pointwise
from gatework.engine.gpu.table import Table

_RESIDENT_BYTES = 128 << 10  # of an H100's 227 KB for each block
_GRAPH_STEPS = 32
_ROWS, _SLICE, _DEPTH = 16, 16, 64  # `tl.dot` needs at least 16 each way
_NARROW = {torch.float32: tl.float32, torch.bfloat16: tl.bfloat16, torch.float16: tl.float16}
_lock = threading.Lock()  # a graph has one table, which calls take turns to fill


class Pass(NamedTuple):
    program: Program
    hidden: int
    width: int
    dtype: torch.dtype
    precision: str  # of float32 products: "ieee" or "tf32"
    backward: bool = False
    keeps_tape: bool = True


class Launch(NamedTuple):
    kernel: Any
    constants: dict[str, Any]
    options: dict[str, Any]

    def __call__(self, table: Tensor, batch: int, offset: int = 0) -> None:
        grid = cdiv(batch, self.constants["ROWS"]), cdiv(self.constants["H"], self.constants["UNITS"])
        self.kernel[grid](table, offset, **self.constants, **self.options)


def choose(work: Pass, batch: int, device: torch.device) -> str:
    room = max(next_power_of_2(work.hidden), 16) ** 2 * next_power_of_2(len(work.program.cell.gates))
    if room * work.dtype.itemsize <= _RESIDENT_BYTES and work.hidden * work.dtype.itemsize <= 256:
        return "resident"
    wanted = os.environ.get("GATEWORK_TRITON") == "persistent" and device.type == "cuda"
    if wanted and not (work.program.mixes_units or work.program.variant.projected):
        programs = cdiv(batch, _ROWS) * cdiv(work.hidden, _SLICE)
        if programs <= torch.cuda.get_device_properties(device).multi_processor_count:
            return "persistent"
    return "graph"


@cache
def launches(work: Pass, strategy: str) -> list[Launch]:
    """Those of one step, or the one launch that loops over all."""
    program, resident = work.program, strategy == "resident"
    gates, whole = len(program.cell.gates), max(next_power_of_2(work.hidden), 16)
    cell = pointwise.backward(program) if work.backward else pointwise.forward(program, work.keeps_tape)
    depth = max(next_power_of_2(gates * work.hidden if work.backward else work.width), 16)

    def launch(*phases: str) -> Launch:
        whole_rows = "CELL" in phases and program.mixes_units and not resident
        constants = {
            "CELL": cell if "CELL" in phases else None,
            "PRODUCT": "PRODUCT" in phases,
            "PROJECTION": "PROJECTION" in phases,
            "LOOPS": strategy != "graph",
            "RESIDENT": resident,
            "ROWS": 1 if whole_rows else _ROWS,
            "UNITS": whole if resident or whole_rows else _SLICE,
            "DEPTH": depth if resident else _DEPTH,
            "H": work.hidden,
            "WIDTH": work.width,
            "GATES": gates,
            "GATE_ROOM": next_power_of_2(gates),
            "NARROW": _NARROW[work.dtype],
            "PRECISION": work.precision,
        }
        # One stage where the time loop is innermost, or its loads could be moved ahead of a barrier.
        options = {"num_warps": 8 if resident and whole > 32 else 4, "num_stages": 1 if resident else 2}
        options |= {"launch_cooperative_grid": True} if strategy == "persistent" else {}
        return Launch(kernels.backward if work.backward else kernels.forward, constants, options)

    order = ["PRODUCT", "CELL"]
    if program.variant.projected:
        order.insert(1 if work.backward else 2, "PROJECTION")
    if strategy != "graph" or not (program.mixes_units or program.variant.projected):
        return [launch(*order)]
    if program.mixes_units:
        return [launch(phase) for phase in order]
    # A product reads what all programs have written, so it begins a launch.
    return [
        launch(*phases) for phases in ((order[:1], order[1:]) if work.backward else (order[:2], order[2:]))
    ]


def run(work: Pass, table: Table, device: torch.device) -> None:
    """The table's tensors must stay alive until the stream has finished with them, as torch's do."""
    strategy, turns = choose(work, table.batch, device), table.steps + work.backward
    values = torch.tensor([entry.data_ptr() if isinstance(entry, Tensor) else entry for entry in table])
    if device.type != "cuda":  # Triton's interpreter
        for offset in range(turns if strategy == "graph" else 1):
            for launch in launches(work, strategy):
                launch(values, table.batch, offset)
        return
    with torch.cuda.device(device), _lock:
        if strategy != "graph":
            launches(work, strategy)[0](values.pin_memory().to(device, non_blocking=True), table.batch)
            return
        # Rows beyond the batch do nothing, so similar batch sizes can share a graph.
        rows = max(next_power_of_2(table.batch), _ROWS)
        graph, its_table = _graph(work, rows, device, torch.cuda.current_stream().cuda_stream)
        its_table.copy_(values.pin_memory(), non_blocking=True)
        for _ in range(cdiv(turns, _GRAPH_STEPS)):
            graph.replay()


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _graph(work: Pass, rows: int, device: torch.device, stream: int) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    """A run of steps from the table's `first`, which it then advances. Steps past the end do nothing."""
    table, graph = torch.zeros(len(Table._fields), dtype=torch.int64, device=device), torch.cuda.CUDAGraph()
    table[0] = 1  # past the end, so these launches only compile
    for launch in launches(work, "graph"):
        launch(table, rows)
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        for offset in range(_GRAPH_STEPS):
            for launch in launches(work, "graph"):
                launch(table, rows, offset)
        table[:1].add_(_GRAPH_STEPS)
    return graph, table
