"""Runs the GPU tests, then times the Triton kernels beside cuDNN. It needs no network and no installation:

    PYTHONPATH=src python -m benchmarks.gpu

`--rehearse` runs tiny cases on the CPU under TRITON_INTERPRET=1, to check this script. Ignore its times.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from unittest import mock

import torch

from benchmarks.kernels import contenders
from benchmarks.kernels.case import Case
from benchmarks.kernels.table import duration, heading, row

TEST_SECONDS, TOTAL_SECONDS = 240, 440
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
CASES = [
    ("LSTM", "float32", Case("LSTM", 512, 32, 64, 64)),
    ("LSTM", "float32", Case("LSTM", 512, 32, 128, 256)),
    ("LSTM", "bfloat16", Case("LSTM", 512, 64, 128, 512)),
    ("LSTM", "float16", Case("LSTM", 1024, 16, 768, 768)),
    ("GRU", "float32", Case("GRU", 512, 32, 128, 256)),
    ("LSTM, lengths", "float32", Case("LSTM", 512, 32, 128, 256, ragged="lengths")),
    ("LSTM, projection", "float32", Case("LSTM", 512, 32, 128, 256, projection=128)),
    ("LSTM, resets", "float32", Case("LSTM", 128, 64, 64, 256, ragged="reset")),
    ("LSTM, layer norm", "float32", Case("LSTM", 128, 64, 64, 256, options={"layer_norm": True})),
]


def seconds(case, contender, device, dtype, **environment):
    """The median time of a forward and backward pass."""
    torch.set_default_dtype(dtype)
    with mock.patch.dict(os.environ, environment):
        with torch.device(device):
            call = contender(case, torch.get_num_threads())
        samples = []
        for _ in range(9 if device == "cuda" else 2):
            start = time.perf_counter()
            call()
            if device == "cuda":
                torch.cuda.synchronize()
            samples.append(time.perf_counter() - start)
    return statistics.median(samples[1:])


def peer_for(case, device, dtype):
    """cuDNN where it has the case, and otherwise a loop over steps."""
    if case.ragged == "reset":
        return "loop of cells", seconds(replace(case, cell_modules=True), contenders.torch, device, dtype)
    if case.options:
        return "reference loop", seconds(
            case, contenders.gatework, device, dtype, GATEWORK_BACKEND="reference"
        )
    return "cuDNN", seconds(case, contenders.torch, device, dtype)


def run_tests():
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "tests/gpu/test_kernels.py"]
    try:
        return subprocess.run(command, timeout=TEST_SECONDS).returncode == 0
    except subprocess.TimeoutExpired:
        print(
            f"The tests did not finish in {TEST_SECONDS} s. Triton keeps what it compiled, so run this again."
        )
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--no-tests", action="store_true")
    options, deadline = parser.parse_args(), time.monotonic() + TOTAL_SECONDS
    if not (options.rehearse or torch.cuda.is_available()):
        sys.exit("There is no CUDA device.")
    passed = options.no_tests or run_tests()
    device = "cpu" if options.rehearse else "cuda"
    card = "a rehearsal" if options.rehearse else torch.cuda.get_device_name()
    heading(f"Training on {card}", "Case", "dtype", "T, B, I, H", "Triton", "Persistent", "Peer", "Ratio")
    for label, name, case in CASES:
        if time.monotonic() > deadline:
            print("Out of time; the other cases were not run.")
            break
        case = (
            replace(case, steps=2, batch=2, hidden=16, projection=8 * bool(case.projection))
            if options.rehearse
            else case
        )
        ours = [
            seconds(
                case,
                contenders.gatework,
                device,
                DTYPES[name],
                GATEWORK_BACKEND="triton",
                GATEWORK_TRITON=how,
            )
            for how in ("graph", "persistent")
        ]
        peer, theirs = peer_for(case, device, DTYPES[name])
        row(
            label,
            name,
            case.shape,
            *map(duration, ours),
            f"{duration(theirs)}, {peer}",
            f"{theirs / min(ours):.2f}x",
        )
    sys.exit(0 if passed else "The GPU tests did not pass.")


if __name__ == "__main__":
    main()
