"""Run by `run.sh` only: the emulated processor's dot products are found, so no test is skipped for them."""

import os

import torch

import gatework


def test_narrow_products_are_used_exactly_where_the_processor_has_them():
    has_bf16 = os.environ["QEMU_CPU"].startswith("max")
    for precision, name in [("bf16", "bfloat16" if has_bf16 else "float32"), ("int8", "int8")]:
        layer, x = gatework.accelerate(torch.nn.LSTM(5, 9), precision=precision), torch.randn(4, 2, 5)
        with torch.no_grad():
            assert f"neon, {name} products" in gatework.explain(layer, x)
            torch.testing.assert_close(layer(x), gatework.restore(layer)(x), atol=0.02, rtol=0)
