"""Runs the GPU tests, trains each task briefly, and times the Triton kernels beside cuDNN.

It needs no network and no installation, and ends within 8 minutes:

    PYTHONPATH=src python -m benchmarks.gpu

`--rehearse` checks this script without a GPU, on tiny cases in Triton's interpreter. Ignore its times.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import torch

import gatework
from benchmarks.gpu.timing import (
    Case,
    Training,
    compile_all,
    first_call,
    forced,
    in_processes,
    seconds,
    seconds_in_graph,
)
from benchmarks.kernels.table import duration, heading, row
from gatework.tasks.registry import TASKS

CHECK_SECONDS, LAST_START_SECONDS = 210, 440


AHEAD = [
    Case((512, 32, 64, 64), "bfloat16"),
    Case((512, 32, 128, 128), "bfloat16"),
    Case((512, 32, 128, 256), "float32"),
    Case((512, 32, 128, 256), "bfloat16"),
    Case((200, 20, 100, 300), "float32"),
    Case((365, 256, 32, 256), "float32"),
    Case((512, 64, 128, 512), "float32"),
    Case((512, 64, 128, 512), "bfloat16"),
    Case((512, 16, 768, 768), "float32"),
    Case((256, 64, 1024, 1024), "bfloat16"),
    Case((250, 2048, 64, 128), "float32"),
    Case((250, 2048, 64, 128), "bfloat16"),
]
OTHERS = [
    Case((512, 32, 128, 256), "float32", feature="packed"),
    Case((512, 32, 128, 256), "float32", feature="two layers, both directions"),
    Case((96, 32, 8, 64), "float32"),
]
NEAR_THE_LIMITS = [
    Case((512, 32, 128, 128), "float32"),
    Case((512, 16, 1024, 1024), "float16"),
    Case((256, 64, 1024, 1024), "float32"),
    Case((64, 4096, 64, 256), "bfloat16"),
    Case((8, 32, 128, 256), "float32"),
]
FEATURES = ["", "resets", "mask", "recurrent dropout", "zoneout", "peepholes", "layer norm"]


def beside_cudnn(case, device):
    """The kernels are forced, so that a row also shows whether the default is the right choice."""
    ours, theirs = Training(case, gatework, device), Training(case, torch.nn, device)
    with forced():
        ours()
        (eager, host), graph = seconds(ours), seconds_in_graph(ours)
    default = "Triton" if gatework.explain(ours.layer, ours.x).startswith("Triton") else "cuDNN"
    theirs()
    their_eager, their_graph = seconds(theirs)[0], seconds_in_graph(theirs)
    return (
        default,
        *(duration(eager), duration(their_eager), f"{their_eager / eager:.1f}x"),
        *(duration(graph), duration(their_graph), f"{their_graph / graph:.1f}x"),
        duration(host),
    )


def print_tables(device, deadline):
    """Returns whether every case that was started ran."""
    card, failures = torch.cuda.get_device_name() if device == "cuda" else "no GPU", []

    def rows(cases, measure):
        for case in cases:
            try:
                row(*case.columns, *(measure(case) if time.monotonic() < deadline else ["out of time"]))
            except RuntimeError as error:
                failures.append(case)
                row(*case.columns, str(error).splitlines()[0])

    def beside_plain(case):
        with forced():
            call = Training(case, gatework, device)
            call()
            times.append((seconds(call, 51)[0], seconds_in_graph(call)))
        pairs = zip(times[-1], times[0], strict=True)
        return [cell for own, plain in pairs for cell in (duration(own), f"{own / plain:.2f}")]

    features = [Case((128, 64, 64, 256), "float32", feature=feature) for feature in FEATURES]
    later = [*(case._replace(kind="GRU") for case in AHEAD), *NEAR_THE_LIMITS]
    if device == "cuda":
        compile_all([*AHEAD, *OTHERS, *features, *later])
    names, times = ("Layer", "T, B, I, H", "dtype"), []
    columns = (
        "Default",
        "Triton",
        "cuDNN",
        "Ratio",
        "Triton, graph",
        "cuDNN, graph",
        "Ratio",
        "Host",
    )
    heading(f"Training on {card}, torch {torch.__version__}", *names, *columns)
    rows([*AHEAD, *OTHERS] if device == "cuda" else OTHERS, lambda case: beside_cudnn(case, device))
    heading("What cuDNN lacks", *names, "Eager", "Over plain", "In a graph", "Over plain")
    rows(features, beside_plain)
    heading("The GRU, and cases near the limits", *names, *columns)
    rows(later if device == "cuda" else later[:1], lambda case: beside_cudnn(case, device))
    if device == "cuda":
        heading("The first call", *names, "Compiling", "From Triton's cache")
        rows(AHEAD[2:3], first_calls)
    return not failures


def first_calls(case):
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, TRITON_CACHE_DIR=folder):
        return [f"{in_processes(first_call, [case])[0]:.1f} s" for _ in range(2)]


def outcome(arguments, deadline):
    """Whether a Python process succeeded, and the end of what it printed."""
    try:
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=max(deadline - time.monotonic(), 0.1),
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )
    except subprocess.TimeoutExpired:
        return False, f"No end after {CHECK_SECONDS} s. Triton keeps what it compiled, so run this again."
    return done.returncode == 0, done.stdout[-4000:]


def run_checks(device, with_tests):
    """The tests and one short training of each task, side by side, since most of their time is compiling."""
    commands, workers, deadline = {}, min(os.cpu_count() or 1, 8), time.monotonic() + CHECK_SECONDS
    if with_tests:
        parallel = ["-n", workers] if find_spec("xdist") else []
        commands["tests"] = [
            "-m",
            "pytest",
            "-q",
            *parallel,
            "tests/gpu",
            "--ignore=tests/gpu/test_compiling.py",
        ]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(workers) as pool:
        for name, task in TASKS.items():
            case = import_module(f"tests.tasks.{name}.samples").CASES[0]
            options = [f"--{option.replace('_', '-')}={value}" for option, value in case.options.items()]
            commands[f"train {name}"] = [
                *("-m", "gatework", "train", task.under or name, case.write(Path(folder), 0), *options),
                *("--model", Path(folder, f"{name}.gw"), "--device", device),
            ]
        outcomes = dict(
            zip(commands, pool.map(lambda each: outcome(each, deadline), commands.values()), strict=True)
        )
    heading(f"Checks with --device {device}", "Check", "Result")
    for name, (passed, _) in outcomes.items():
        row(name, "passed" if passed else "FAILED")
    for name, (passed, printed) in outcomes.items():
        if not passed or "the Triton kernels" in printed:  # a warning that they fell back
            print(f"\n{name}:\n{printed}")
    return all(passed for passed, _ in outcomes.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--no-tests", action="store_true", help="only the tables")
    options, deadline = parser.parse_args(), time.monotonic() + LAST_START_SECONDS
    if not (options.rehearse or torch.cuda.is_available()):
        sys.exit("There is no CUDA device.")
    warnings.filterwarnings("ignore", "RNN module weights")  # torch does not flatten those in bfloat16
    device = "cpu" if options.rehearse else "cuda"
    passed = options.no_tests or run_checks(device, with_tests=not options.rehearse)
    if options.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
    sys.exit(0 if print_tables(device, deadline) and passed else "Something failed; see above.")


if __name__ == "__main__":
    main()
