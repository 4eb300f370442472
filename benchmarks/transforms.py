"""Per-sample gradients, ensembles and second derivatives, beside torch: `python -m benchmarks.transforms`."""

import argparse
import copy
import statistics
import time
import warnings
from functools import partial

import torch
from torch import func

import gatework


def plain_step(layer, x):
    return lambda: torch.autograd.grad(layer(x)[0].square().sum(), list(layer.parameters()))


def per_sample_gradients(layer, x):
    weights = {name: weight.detach() for name, weight in layer.named_parameters()}

    def loss(weights, row):
        return func.functional_call(layer, weights, row)[0].square().sum()

    return partial(func.vmap(func.grad(loss), (None, 1)), weights, x)


def gradient_penalty(layer, x):
    x = x.clone().requires_grad_()

    def step():
        (gradient,) = torch.autograd.grad(layer(x)[0].square().sum(), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), list(layer.parameters()))

    return step


def hessian_vector_product(layer, x):
    weights = list(layer.parameters())
    vector = [torch.randn_like(weight) for weight in weights]

    def step():
        gradients = torch.autograd.grad(layer(x)[0].square().sum(), weights, create_graph=True)
        return torch.autograd.grad(gradients, weights, vector)

    return step


def ensemble_of_eight(layer, x):
    weights = func.stack_module_state([layer] * 8)[0]
    mapped = func.vmap(lambda weights: func.functional_call(layer, weights, x)[0])
    return lambda: torch.autograd.grad(mapped(weights).square().sum(), list(weights.values()))


def by_loop(case, layer, x):
    """torch's recurrent operators have no rule for vmap, so its side takes rows or members one by one."""
    if case is per_sample_gradients:
        steps = [plain_step(layer, row) for row in x.split(1, 1)]
    elif case is ensemble_of_eight:
        steps = [plain_step(copy.deepcopy(layer), x) for _ in range(8)]
    else:
        return case(layer, x)
    return lambda: [step() for step in steps]


CASES = (plain_step, per_sample_gradients, gradient_penalty, hessian_vector_product, ensemble_of_eight)


def milliseconds(functions, budget, rounds=3):
    """Medians. The functions take turns, so that a noisy moment does not fall on one alone."""
    times = [[] for _ in functions]
    for _ in range(rounds):
        for function, own in zip(functions, times, strict=True):
            function()
            end = time.perf_counter() + budget / rounds
            while (start := time.perf_counter()) < end:
                function()
                own.append(time.perf_counter() - start)
    return [1e3 * statistics.median(own) for own in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=4, default=[96, 32, 8, 64], metavar=("T", "B", "I", "H"))
    parser.add_argument("--cells", nargs="+", default=["LSTM", "GRU"])
    parser.add_argument("--budget", type=float, default=0.3, help="seconds for each timing")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    steps, batch, inputs, hidden = options.size
    x = torch.randn(steps, batch, inputs)
    print(f"T, B, I, H = {options.size}; {torch.get_num_threads()} threads; medians")
    print("| Cell | Case | Gatework | In plain steps | torch | Gain |\n|---|---|---|---|---|---|")
    for name in options.cells:
        theirs = getattr(torch.nn, name)(inputs, hidden)
        ours = gatework.accelerate(copy.deepcopy(theirs))
        own = milliseconds([case(ours, x) for case in CASES], options.budget)
        peers = milliseconds([by_loop(case, theirs, x) for case in CASES], options.budget)
        for case, taken, peer in zip(CASES, own, peers, strict=True):
            figures = f"{taken:.1f} ms | {taken / own[0]:.1f} | {peer:.1f} ms | {peer / taken:.1f}x"
            print(f"| {name} | {case.__name__.replace('_', ' ')} | {figures} |")


if __name__ == "__main__":
    main()
