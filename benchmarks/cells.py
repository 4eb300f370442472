"""What structure saves in training: no recurrent matrix, heads, and the cost of a side input.

python -m benchmarks.cells
"""

import os
import sys
import time

import torch
import torch.nn.functional as F

import gatework
from benchmarks.kernels.turns import NO_PAGE_FAULTS
from examples import cell_gallery


@gatework.cell(gates=["forget", "candidate", "output"])
def without_side_input(step, hidden, cell):
    f, g, o = step.gates
    cell = f.sigmoid() * cell + 0.5 * g.tanh()
    return o.sigmoid() * cell.tanh(), cell


def log_space_scan(layer, x):
    """The paper's parallel scan, in logarithms, so it needs the paper's positive candidate."""
    k, n = F.linear(x, layer.weight_ih_l0, layer.bias_ih_l0).chunk(2, -1)
    log_candidate = torch.where(n >= 0, (n.relu() + 0.5).log(), F.logsigmoid(n))
    kept = F.logsigmoid(-k).cumsum(0)
    return (kept + (F.logsigmoid(k) + log_candidate - kept).logcumsumexp(0)).exp()


def doubling_scan(layer, x):
    """Hillis and Steele's scan of h = a * h + b, in log2(T) rounds."""
    z, n = F.linear(x, layer.weight_ih_l0, layer.bias_ih_l0).chunk(2, -1)
    a, b, reach = 1 - z.sigmoid(), z.sigmoid() * n, 1
    while reach < len(x):
        b = torch.cat([b[:reach], a[reach:] * b[:-reach] + b[reach:]])
        a = torch.cat([a[:reach], a[reach:] * a[:-reach]])
        reach *= 2
    return b


def training(layer, x, run=None, **extras):
    wanted = [*layer.parameters(), *(each for each in extras.values() if each.requires_grad)]
    incoming = torch.randn(*x.shape[:2], layer.hidden_size)
    run = run or (lambda layer, x: layer(x, extras=extras or None)[0])
    return lambda: torch.autograd.grad(run(layer, x), wanted, incoming)


def milliseconds(*calls, seconds=0.5):
    """Each call's median, taken in turns so that a noisy machine slows them alike."""
    times, end = [[] for _ in calls], time.perf_counter() + seconds * len(calls)
    while time.perf_counter() < end or len(times[0]) < 7:
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [1000 * torch.tensor(own[2:]).median().item() for own in times]


def row(name, beside, ours, theirs):
    print(f"| {name} | {ours:.1f} | {beside} | {theirs:.1f} | {theirs / ours:.2f}x |", flush=True)


def main():
    print("| Layer | ms | Beside | ms | Gain |\n|---|---|---|---|---|")
    x, minimal = torch.randn(200, 32, 64), gatework.MinGRU(64, 384)
    ours, gru = milliseconds(training(minimal, x), training(gatework.GRU(64, 384), x))
    row("`MinGRU`", "`gatework.GRU`", ours, gru)
    scans = milliseconds(*(training(minimal, x, scan) for scan in (log_space_scan, doubling_scan)))
    row("`MinGRU`", "The faster of two parallel scans", ours, min(scans))
    for kind in (gatework.LSTM, gatework.GRU, gatework.SLSTM):
        times = milliseconds(*(training(kind(64, 384, heads=heads), x) for heads in (6, 1)))
        row(f"`{kind.__name__}(heads=6)`", "One head", *times)

    x, layer = torch.randn(200, 32, 32), gatework.Recurrent(cell_gallery.ea_lstm, 32, 128)
    plain = training(gatework.Recurrent(without_side_input, 32, 128), x)
    for shape in ((200, 32, 1), (32, 128), (200, 32, 128)):
        for learned in (False, True):
            side = training(layer, x, input_gate=torch.rand(shape, requires_grad=learned))
            name = f"A side input of {shape}{', with its gradient' if learned else ''}"
            row(name, "The cell without it", *milliseconds(side, plain))

    builds = []
    for cell in cell_gallery.GALLERY:
        fresh, start = gatework.cell(cell.gates)(cell.function), time.perf_counter()
        gatework.Recurrent(fresh, 32, 128, init="torch")
        builds.append(time.perf_counter() - start)
    print(f"\nBuilding a layer of a new cell, with its check: at most {1000 * max(builds):.0f} ms\n")
    cell_gallery.main()


if __name__ == "__main__":
    if not NO_PAGE_FAULTS.items() <= os.environ.items():  # the allocator reads them at start-up
        os.execve(sys.executable, sys.orig_argv, os.environ | NO_PAGE_FAULTS)
    torch.manual_seed(0)
    main()
