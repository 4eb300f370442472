"""The adding problem (Hochreiter and Schmidhuber, 1997): the sum of two marked numbers in a long sequence.

One mark falls in each half. Always answering 1 gives a mean squared error of 1/6.
"""

import argparse
import time

import torch
from torch import nn

import gatework
from benchmarks.kernels.table import heading, row

HIDDEN, BATCH, SOLVED, CHECK_EVERY = 32, 32, 0.005, 100


def examples(steps, count):
    values, marks = torch.rand(steps, count), torch.zeros(steps, count)
    for half in (0, steps // 2):
        marks[torch.randint(half, half + steps // 2, (count,)), torch.arange(count)] = 1
    return torch.stack([values, marks], 2), (values * marks).sum(0)


def train(layer, steps, updates):
    """Until the validation error is below `SOLVED`. Returns the error on fresh examples, and the updates."""
    head = nn.Linear(HIDDEN, 1)
    parameters, validation = [*layer.parameters(), *head.parameters()], examples(steps, 256)
    optimizer = torch.optim.Adam(parameters, lr=3e-3, fused=True)

    def error(x, sums):
        state = layer(x)[1]
        return nn.functional.mse_loss(head(state[0] if isinstance(state, tuple) else state).flatten(), sums)

    for update in range(1, updates + 1):
        optimizer.zero_grad()
        error(*examples(steps, BATCH)).backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        if update % CHECK_EVERY == 0 and torch.no_grad()(error)(*validation) < SOLVED:
            break
    return torch.no_grad()(error)(*examples(steps, 1000)).item(), update


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.long_memory", description=__doc__)
    parser.add_argument("--steps", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--updates", type=int, default=5000, help="the most for each layer")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    heading("The adding problem; chance is 0.167", "Steps", "Layer", "Test error", "Updates", "Time")
    for steps in options.steps:
        chrono = {"init": "chrono", "max_lag": steps}
        for name, kind, keywords in [
            ("RNN", gatework.RNN, {}),
            ("LSTM, forget bias 1", gatework.LSTM, {}),
            ("LSTM, chrono", gatework.LSTM, chrono),
            ("GRU, chrono", gatework.GRU, chrono),
        ]:
            torch.manual_seed(options.seed)
            start = time.perf_counter()
            error, updates = train(kind(2, HIDDEN, **keywords), steps, options.updates)
            row(f"{steps:,}", name, f"{error:.4f}", f"{updates:,}", f"{time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
