"""Peak memory and the first call's compile time, each from a fresh process."""

import multiprocessing
import re
import time
from pathlib import Path

from benchmarks.kernels.table import heading, row

STEPS, BATCH, INPUTS, HIDDEN = 2000, 64, 16, 128


def in_fresh_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def _resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def added_memory(call):
    """How far `call` raises this process's resident memory at its peak, in bytes. Needs Linux."""
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident("VmRSS")
    call()
    return _resident("VmHWM") - before


def _floats(library, kind, training, options):
    import torch

    import gatework

    layer = getattr(gatework if library == "Gatework" else torch.nn, kind)(INPUTS, HIDDEN, **options)

    def run(x):
        with torch.set_grad_enabled(training):
            output = layer(x)[0]
        if training:
            output.backward(torch.ones_like(output))

    x = torch.randn(STEPS, BATCH, INPUTS)
    run(x[:2])
    return added_memory(lambda: run(x)) / (4 * STEPS * BATCH * HIDDEN)


def memory():
    heading(
        "Peak memory in floats per step, row and unit",
        "Cell",
        "torch",
        "Gatework",
        "with `recompute`",
        "inference",
    )
    for kind in ("LSTM", "GRU"):
        runs = [
            ("torch", True, {}),
            ("Gatework", True, {}),
            ("Gatework", True, {"recompute": True}),
            ("Gatework", False, {}),
        ]
        row(kind, *(f"{in_fresh_process(_floats, library, kind, *rest):.2f}" for library, *rest in runs))


def _compile_seconds(options):
    import torch

    import gatework

    x = torch.randn(10, 4, 8)
    torch.nn.Linear(8, 8)(x).sum().backward()  # autograd's own start-up is not ours
    layers = [gatework.LSTM(8, 32, **options), gatework.GRU(8, 32)]
    times = [time.perf_counter()]
    output = layers[0](x)[0]
    times.append(time.perf_counter())
    output.sum().backward()
    times.append(time.perf_counter())
    layers[1](x)[0].sum().backward()
    times.append(time.perf_counter())
    return times[1] - times[0], times[2] - times[0], times[3] - times[2]


def compiling():
    heading("The first call in a process", "Layer", "Forward", "Forward and backward", "Then another cell")
    for label, options in (("LSTM", {}), ("LSTM with layer norm", {"layer_norm": True})):
        row(label, *(f"{seconds:.2f} s" for seconds in in_fresh_process(_compile_seconds, options)))
