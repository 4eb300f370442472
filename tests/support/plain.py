"""Compares a layer with its cell's own function in a plain loop, which shares no code with the tracer."""

import copy

import torch

from examples.plain_loop import plain_loop
from tests.support.parity import assert_close, environment, results_and_gradients


def assert_matches_python(layer, x, hx=None, extras=None, tolerance=1e-5, backends=("cpu", "reference")):
    def fused(layer, x, hx, extras):
        return layer(x, hx, extras=extras)

    def plain(layer, x, hx, extras):
        return plain_loop(layer, x, hx, extras, **layer._constants)

    expected = results_and_gradients(copy.deepcopy(layer).double(), (x, hx, extras), plain, torch.float64)
    for backend in backends:
        with environment(GATEWORK_BACKEND=backend):
            assert_close(results_and_gradients(layer, (x, hx, extras), fused), expected, tolerance)
