"""Exported code, called from C, beside `Stream` and onnxruntime, all on one thread. It needs a C compiler.

python -m benchmarks.deployment [--isa avx2]
"""

import argparse
import io
import logging
import statistics
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import nn

import gatework
from benchmarks.kernels.table import duration, heading, row
from benchmarks.kernels.turns import median_seconds
from examples.cell_gallery import lem

ROUNDS, SECONDS = 3, 0.08

# It writes the first call's output, and then the mean time of a call.
TIMER = """
#include <stdio.h>
#include <time.h>
#include "model.h"
static char state[MODEL_STATE_SIZE];
static float x[STEPS * MODEL_INPUTS], y[STEPS * MODEL_OUTPUTS];
int main(void) {
    if (!fread(x, sizeof x, 1, stdin)) return 1;
    model_reset(state);
    model_run(state, x, y, STEPS);
    fwrite(y, sizeof y, 1, stdout);
    long calls = 0;
    clock_t start = clock();
    while (clock() - start < SECONDS * CLOCKS_PER_SEC)
        for (int n = 0; n < 500; n++, calls++) model_run(state, x, y, STEPS);
    float seconds = (float)(clock() - start) / CLOCKS_PER_SEC / calls;
    fwrite(&seconds, sizeof seconds, 1, stdout);
}
"""


class WithHead(nn.Module):
    def __init__(self, layer, head):
        super().__init__()
        self.layer, self.head = layer, head or nn.Identity()

    def forward(self, x, *state):
        output, state = self.layer(x, state)
        return self.head(output), state


def onnx_call(folder, layer, head, x, precision):
    """With its inputs and outputs bound once, which leaves Python the least to do."""
    states = [torch.zeros(shape) for shape in layer._state_shapes(1)]
    file, options = io.BytesIO(), onnxruntime.SessionOptions()
    arguments = (torch.from_numpy(x), *states)
    torch.onnx.export(
        WithHead(layer, head).eval(),
        arguments,
        file,
        dynamo=isinstance(layer, gatework.Recurrent),
        verbose=False,
    )
    (folder / "fp32.onnx").write_bytes(file.getvalue())
    if precision == "int8":
        quantize_dynamic(folder / "fp32.onnx", folder / "int8.onnx")
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(folder / f"{precision}.onnx", options)
    feed = {port.name: value.numpy() for port, value in zip(session.get_inputs(), arguments, strict=True)}
    binding = session.io_binding()
    for name, value in feed.items():
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(value))
    results = session.run(None, feed)
    for port, value in zip(session.get_outputs(), results, strict=True):
        binding.bind_ortvalue_output(port.name, onnxruntime.OrtValue.ortvalue_from_numpy(value))
    return lambda alive=(feed, results): session.run_with_iobinding(binding)


def measure(folder, title, layer, head, steps, precision, isa):
    x = np.random.default_rng(0).normal(size=(steps, 1, layer.input_size)).astype(np.float32)
    stream, first = gatework.Stream(layer, precision=precision, head=head), x[0]
    files, expected = gatework.export_native(stream, folder / "model", isa=isa), stream.run(x).ravel()
    (folder / "timer.c").write_text(TIMER)
    compile_ = ["cc", "-O2", f"-DSTEPS={steps}", f"-DSECONDS={SECONDS}", "timer.c", "model.o", "-o", "timer"]
    subprocess.run(compile_, cwd=folder, check=True)
    calls = [(lambda: stream.run(x)) if steps > 1 else (lambda: stream.step(first))]
    calls.append(onnx_call(folder, layer, head, x, precision))
    times = []
    for _ in range(ROUNDS):
        found = np.frombuffer(subprocess.check_output([folder / "timer"], input=x.tobytes()), np.float32)
        times.append([found[-1], *(median_seconds(call, SECONDS) for call in calls)])
    native, streamed, peer = map(statistics.median, zip(*times, strict=True))
    weights = sum(p.numel() for p in WithHead(layer, head).parameters()) * (1 if precision == "int8" else 4)
    row(
        f"{title}, {precision}",
        duration(native),
        *(f"{duration(other)} ({other / native:.1f}x)" for other in (streamed, peer)),
        f"{np.abs(found[:-1] - expected).max():.0e}",
        f"{weights / 1000:.0f} + {(files.object.stat().st_size - weights) / 1000:.0f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isa", help="of the exported code; by default this machine's")
    isa = parser.parse_args().isa
    torch.set_num_threads(1)
    torch.manual_seed(0)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    small, wide = gatework.LSTM(1, 32), gatework.LSTM(128, 128)
    cases = [
        ("LSTM(1, 32), 64 steps", small, None, 64, "fp32"),
        ("The same with a head of one output", small, nn.Linear(32, 1), 64, "fp32"),
        ("LSTM(128, 128), one step", wide, None, 1, "fp32"),
        ("LSTM(128, 128), one step", wide, None, 1, "int8"),
        ("GRU(256, 256, 2), one step", gatework.GRU(256, 256, 2), None, 1, "fp32"),
        ("A user's cell (LEM) at 1, 32, 64 steps", gatework.Recurrent(lem, 1, 32), None, 64, "fp32"),
    ]
    heading(
        "One call",
        "Model",
        "From C",
        "`Stream`",
        "onnxruntime",
        "Difference from `Stream`",
        "Weights + rest, kB",
    )
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            measure(Path(folder), *case, isa)


if __name__ == "__main__":
    main()
