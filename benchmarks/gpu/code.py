"""Counts what is in the time loops, compiled for an H100, and times the host. It needs no GPU:

python -m benchmarks.gpu.code
"""

import os
import re
import subprocess
import tempfile
import timeit
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import torch
import triton

import gatework
from benchmarks.kernels.table import duration, heading, row
from gatework.cells import Variant
from gatework.engine.gpu import calls, card, first_use
from gatework.engine.gpu.geometry import Geometry
from gatework.engine.gpu.kernels import compiler
from gatework.engine.gpu.kernels.backward import Backward
from gatework.engine.gpu.kernels.compiler import compiled_for
from gatework.engine.gpu.kernels.forward import Forward
from gatework.engine.gpu.spec import Spec
from gatework.engine.gpu.tiles import Partition, tiles_for

H100 = card.Card("H100", 90, 132, 227 << 10)
CASES = [
    (32, 64, "bfloat16"),
    (32, 128, "bfloat16"),
    (32, 256, "float32"),
    (256, 256, "float32"),
    (64, 512, "bfloat16"),
    (16, 768, "float32"),
    (64, 1024, "bfloat16"),
    (2048, 128, "float32"),
]


def time_loop(compiled):
    """How often each operation stands in the loop over steps, in Triton's GPU dialect."""
    loop = re.search(r"^( {6})\S.*scf\.for .*\n((?:\1 .*\n)+)", compiled.asm["ttgir"], re.MULTILINE)[2]
    names = re.findall(r"\b(?:tt|ttg|scf|math)\.(\w+) ", loop)
    return Counter("exp" if name == "exp2" else name for name in names)


def _inspected(compiled, tool, option):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        return subprocess.run(
            [tool.path, option, file.name], capture_output=True, text=True, check=True
        ).stdout


def resources(compiled):
    """REG is each thread's registers, and STACK its bytes of local memory, where spilled registers go."""
    usage = _inspected(compiled, triton.knobs.nvidia.cuobjdump, "-res-usage")
    return {name: int(count) for name, count in re.findall(r"(REG|STACK):(\d+)", usage)}


def machine_code(compiled):
    """The instructions of the loop over steps: the shortest loop with both a product and a store."""
    instructions, labels, loops = [], {}, []
    for line in _inspected(compiled, triton.knobs.nvidia.nvdisasm, "-c").splitlines():
        if label := re.match(r"(\.L_x_\d+):", line):
            labels[label[1]] = len(instructions)
        elif instruction := re.match(r"\s+/\*[0-9a-f]+\*/\s+(.*);", line):
            instructions.append(instruction[1])
            if (branch := re.search(r"BRA.*\((\.L_x_\d+)\)", line)) and branch[1] in labels:
                loops.append(instructions[labels[branch[1]] :])
    return min((loop for loop in loops if all(part in "".join(loop) for part in ("MMA", "STG"))), key=len)


def counts(compiled):
    operations, code, usage = time_loop(compiled), machine_code(compiled), resources(compiled)
    barriers = sum("BAR.SYNC" in instruction for instruction in code)
    in_dialect = [operations[name] for name in ("convert_layout", "load", "store", "exp")]
    return *in_dialect, barriers, len(code), usage["REG"], usage["STACK"]


def host_seconds():
    """A training call at T, B, I, H = 96, 32, 8, 64, whose launches and products do nothing."""
    kernel = SimpleNamespace(fits=True, spilled_bytes=0, launch=lambda grid, values: None)
    layer, x, gradient = gatework.LSTM(8, 64), torch.randn(96, 32, 8), torch.randn(96, 32, 64)
    weights = list(layer.parameters())
    with (
        mock.patch.dict(os.environ, GATEWORK_BACKEND="triton"),
        mock.patch.object(card, "card_for", return_value=H100),
        mock.patch.object(compiler, "kernel_for", return_value=kernel),
        mock.patch.object(first_use, "_agrees", return_value=True),
        mock.patch.object(calls, "multiply", lambda *_: None),  # noqa: PT008 (a Mock is slow)
    ):
        return (
            min(
                timeit.repeat(
                    lambda: torch.autograd.grad(layer(x)[0], weights, gradient), number=100, repeat=20
                )
            )
            / 100
        )


def main():
    columns = "Layout changes", "Loads", "Stores", "exp", "Barriers", "Instructions", "Registers", "Stack"
    heading(f"An LSTM's step on sm_90, with Triton {triton.__version__}", "B, H, dtype", "Pass", *columns)
    for batch, hidden, name in CASES:
        dtype = getattr(torch, name)
        spec = Spec(
            "lstm", Variant(), False, 64, hidden, hidden, 1, 1, 0, dtype, dtype, name == "float32", True
        )
        geometry = Geometry(spec, H100)
        for writer, backward in [(Forward, False), (Backward, True)]:
            listing = writer(Partition(geometry, tiles_for(geometry, batch, backward), backward)).finished()
            row(
                f"{batch}, {hidden}, {name}",
                writer.__name__.lower(),
                *map(str, counts(compiled_for(listing, 90))),
            )
    print(f"\nThe host's own time for a training call: {duration(host_seconds())}")


if __name__ == "__main__":
    main()
