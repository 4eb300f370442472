"""Each elementwise primitive is accurate to a few units in the last place, in both kinds of float."""

import math

import pytest
import torch

from gatework.engine.cpu.codegen import ir, target
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.functions import PRIMITIVES
from gatework.engine.cpu.codegen.ir import Pointer, Value

EXACT = {
    name: getattr(torch, name)
    for name in (
        "sigmoid",
        "tanh",
        "exp",
        "expm1",
        "log",
        "log1p",
        "sin",
        "cos",
        "atan",
        "erf",
        "round",
        "floor",
    )
}
EXACT["softplus"] = lambda x: x.clamp(min=0) + (-x.abs()).exp().log1p()
ISAS = sorted({target.runnable()[0], target.runnable()[-1]})  # with fused multiply-adds, and without


@routine
def mapped(name: str, /, y: Pointer, x: Pointer, count: Value) -> None:
    with ir.loop(0, count, ir.target().lanes) as at:
        (y + at).store(PRIMITIVES[name]((x + at).load(count - at)), count - at)


def computed(name, isa, x):
    machine = target.describe(isa, target.host().triple).with_itemsize(x.itemsize)
    y = torch.empty_like(x)
    mapped.function(machine, name)(y.data_ptr(), x.data_ptr(), len(x))
    return y


def arguments(dtype):
    sizes = torch.cat(
        [
            torch.logspace(-30, 7, 4001, dtype=dtype),
            torch.linspace(0, 100, 20001, dtype=dtype),
            torch.arange(0, 760, 0.5, dtype=dtype),
            torch.tensor([math.inf, math.nan], dtype=dtype),
        ]
    )
    return torch.cat([sizes, -sizes])


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_relative_accuracy(isa, dtype):
    x, limits = arguments(dtype), torch.finfo(dtype)
    for name, function in EXACT.items():
        tolerance = 0 if name in ("round", "floor") else 4 * limits.eps
        torch.testing.assert_close(
            computed(name, isa, x),
            function(x.double()).to(dtype),
            rtol=tolerance,
            atol=limits.tiny,
            equal_nan=True,
            msg=lambda text, name=name: f"{name}: {text}",
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_gates_saturate_exactly(dtype):
    x = torch.cat([arguments(dtype), torch.tensor([1e30, -1e30], dtype=dtype)])
    x = x[~x.isnan()]
    for name, low in [("sigmoid", 0), ("fast_sigmoid", 0), ("tanh", -1), ("fast_tanh", -1)]:
        y = computed(name, ISAS[0], x)
        assert low <= y.min()
        assert y.max() <= 1
        assert (y[x > 40] == 1).all()
        assert (y[x < -750] == low).all()
        exact = EXACT[name.removeprefix("fast_")](x.double())
        assert (y - exact).abs().max() < 4 * torch.finfo(dtype).eps
