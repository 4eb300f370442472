"""A million steps of ECG: predict each sample from those before it, in three ways of spending memory.

    python examples/long_ecg.py RECORD...

Each RECORD is a WFDB record's path without its extension, such as MIT-BIH's 100 and 208.
"""

import resource
import sys
import time

import torch
import wfdb
from torch import nn

import gatework

STEPS, HIDDEN = 1_000_000, 64


class Predictor(nn.Module):
    def __init__(self, leads):
        super().__init__()
        self.memory, self.change = gatework.LSTM(leads, HIDDEN, recompute=True), nn.Linear(HIDDEN, leads)

    def forward(self, signal, state=None):
        output, state = self.memory(signal, state)
        return signal + self.change(output), state


def report(what, loss, start):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{what:<28} loss {loss:.5f}  {time.perf_counter() - start:4.1f} s  peak so far {peak:4.0f} MB")


def main(records):
    parts = [wfdb.read_record(record, layout="uniform", resolution=32).signals for record in records]
    signal = torch.cat([torch.tensor(part.values) for part in parts])[: STEPS + 1]
    x, target = signal[:-1], signal[1:]
    model, error = Predictor(signal.shape[1]), nn.functional.mse_loss
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    report(f"{len(x):,} steps, last value", error(x, target), time.perf_counter())

    start, total = time.perf_counter(), 0.0
    for piece, prediction in gatework.truncated(model, x, steps=500):
        loss = error(prediction, target[piece])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(prediction) / len(x)
    report("truncated training", total, start)

    start = time.perf_counter()
    with torch.no_grad():
        report("inference in one call", error(model(x)[0], target), start)

    start = time.perf_counter()
    loss = error(model(x)[0], target)
    loss.backward()
    report("exact gradient, recompute", loss.item(), start)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    torch.manual_seed(0)
    main(sys.argv[1:])
