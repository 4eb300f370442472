"""A case, its calls, and their times."""

import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from typing import NamedTuple
from unittest import mock

import torch
from torch.nn.utils.rnn import pack_padded_sequence

import gatework

BUILT_WITH = {
    "two layers, both directions": {"num_layers": 2, "bidirectional": True},
    "recurrent dropout": {"recurrent_dropout": 0.1},
    "zoneout": {"zoneout": 0.1},
    "peepholes": {"peephole": True},
    "layer norm": {"layer_norm": True},
}


class Case(NamedTuple):
    sizes: tuple[int, int, int, int]  # T, B, I, H
    dtype: str
    kind: str = "LSTM"
    feature: str = ""

    @property
    def columns(self):
        return ", ".join(filter(None, [self.kind, self.feature])), ", ".join(map(str, self.sizes)), self.dtype


class Training:
    """Forward and backward through one layer, whose input takes no gradient; or `infer`."""

    def __init__(self, case, home, device):
        steps, batch, inputs, hidden = case.sizes if device == "cuda" else (2, 2, 2, 4)
        dtype = case.dtype if device == "cuda" and case.dtype != "autocast" else "float32"
        like = {"device": device, "dtype": getattr(torch, dtype)}
        self._context = partial(torch.autocast, device) if case.dtype == "autocast" else nullcontext
        built = BUILT_WITH.get(case.feature, {}) | ({"init": "torch"} if home is gatework else {})
        self.layer = getattr(home, case.kind)(inputs, hidden, **built, **like)
        self.x, flags = (
            torch.randn(steps, batch, inputs, **like),
            torch.rand(steps, batch, device=device) < 0.05,
        )
        self.options = {"resets": {"reset": flags}, "mask": {"mask": ~flags}}.get(case.feature, {})
        if case.feature == "packed":
            self.x = pack_padded_sequence(self.x, torch.linspace(steps, min(20, steps), batch).long())
        self._weights, self._gradient = list(self.layer.parameters()), None

    def infer(self):
        with torch.no_grad(), self._context():
            self.layer(self.x, **self.options)

    def __call__(self):
        with self._context():
            output = self.layer(self.x, **self.options)[0]
        output = output if isinstance(output, torch.Tensor) else output.data
        if self._gradient is None:
            self._gradient = torch.randn_like(output)
        torch.autograd.grad(output, self._weights, self._gradient)


def seconds(call, repeats=9):
    """The median wall time, and the median time until the host was free."""
    whole, host = [], []
    for _ in range(repeats if torch.cuda.is_available() else 1):
        start = time.perf_counter()
        call()
        host.append(time.perf_counter() - start)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        whole.append(time.perf_counter() - start)
    return statistics.median(whole), statistics.median(host)


def seconds_in_graph(call):
    if not torch.cuda.is_available():
        return seconds(call)[0]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        call()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return seconds(graph.replay)[0]


def forced():
    return mock.patch.dict(os.environ, GATEWORK_BACKEND="triton")


def in_processes(function, items, **options):
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"), **options) as pool:
        return list(pool.map(function, items))


def compile_all(cases, infers=False):
    """Fill Triton's cache on disk, on all cores."""
    in_processes(partial(_compile, infers), cases, max_workers=min(os.cpu_count(), 12))


def _compile(infers, case):
    call = Training(case._replace(sizes=(24, *case.sizes[1:])), gatework, "cuda")
    with forced(), suppress(RuntimeError):  # the timing will meet it again, and report it
        call()
        if infers:
            call.infer()


def first_call(case):
    """In a process in which torch's own layer has run, so that CUDA has started."""
    Training(case, torch.nn, "cuda")()
    return seconds(Training(case, gatework, "cuda"), 1)[0]
