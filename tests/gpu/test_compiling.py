"""Without a GPU: every kind of kernel compiles for an H100, and fits in its shared memory."""

import os

import pytest
import torch

import gatework
from gatework.cells import Variant, Zoneout
from gatework.cells.derivative import RULES
from gatework.cells.program import program_for
from tests.support.parity import environment

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif("TRITON_INTERPRET" in os.environ, reason="the interpreter compiles nothing")

SHARED_BYTES = 227 * 1024
PLAIN, FULL = Variant(), Variant(True, True, True, True, Zoneout.SAMPLED)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("cell", "variant", "hidden", "dtype", "precision", "name"),
    [
        ("lstm", PLAIN, 64, torch.float32, "ieee", "resident"),
        ("lstm", FULL, 128, torch.bfloat16, "ieee", "resident"),
        ("gru", PLAIN, 300, torch.float32, "tf32", "graph"),
        ("gru", PLAIN, 512, torch.float16, "ieee", "persistent"),
        ("lstm", FULL, 1024, torch.bfloat16, "ieee", "graph"),
        ("lstm", Variant(projected=True), 256, torch.float32, "tf32", "graph"),
    ],
)
def test_kernels_compile_for_sm_90(cell, variant, hidden, dtype, precision, name, backward):
    from triton.backends.compiler import GPUTarget

    from gatework.engine.gpu import strategy

    width = hidden - 8 * variant.projected
    work = strategy.Pass(
        program_for(cell, variant, variant is FULL), hidden, width, dtype, precision, backward
    )
    assert (strategy.choose(work, 16, torch.device("cpu")) == "resident") == (name == "resident")
    for kernel, constants, options in strategy.launches(work, name):
        signature = {"table": "*i64", "offset": "i32"} | dict.fromkeys(constants, "constexpr")
        source = triton.compiler.ASTSource(kernel, signature, constants)
        compiled = triton.compile(source, GPUTarget("cuda", 90, 32), options)
        assert compiled.metadata.shared <= SHARED_BYTES
        assert ("mma" in compiled.asm["ptx"]) == (
            (constants["PRODUCT"] or constants["PROJECTION"])
            and (dtype, precision) != (torch.float32, "ieee")
        )


def test_every_primitive_has_triton_code():
    from gatework.engine.gpu.pointwise import PRIMITIVES

    assert set(PRIMITIVES) == set(RULES)


def test_forcing_triton_without_a_gpu_fails():
    with environment(GATEWORK_BACKEND="triton"), pytest.raises(RuntimeError, match="CUDA device"):
        gatework.GRU(3, 5)(torch.zeros(2, 3))
