"""Instruction sets that this machine may not have still compile, and to vector code."""

import re

import pytest
import torch

import gatework
from gatework.cells import Variant, Zoneout
from gatework.cells.program import program_for
from gatework.engine.cpu.codegen import target
from gatework.engine.cpu.kernels import pointwise
from gatework.engine.cpu.kernels.backward import backward
from gatework.engine.cpu.kernels.forward import forward
from gatework.engine.cpu.runtime import launch, streaming
from tests.support.parity import assert_close

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


@pytest.mark.parametrize(
    ("name", "triple", "multiply_add"),
    [
        ("avx512", X86, r"vfmadd\w+ps.*zmm"),
        ("avx2", X86, r"vfmadd\w+ps.*ymm"),
        ("neon", ARM, r"fmla\s+v\d+\.4s"),
    ],
)
def test_kernels_are_vector_code(name, triple, multiply_add):
    machine, program = (
        target.describe(name, triple),
        program_for("lstm", Variant(True, True, True, False, Zoneout.SAMPLED), True),
    )
    for routine, *fixed in [
        (backward, "fp32"),
        (pointwise.step, program, True, False),
        (pointwise.step_backward, program),
    ]:
        assembly = routine.assembly(machine, *fixed)
        assert len(re.findall(multiply_add, assembly)) > 20
        assert not re.search(r"vfmadd\w+ss|fmadd\s+s\d|memcpy|memset", assembly)
    assert re.search("ldmxcsr|FPCR", launch._alone.assembly(machine))


@pytest.mark.parametrize(
    ("name", "triple", "feature", "precision", "instruction"),
    [
        ("avx512", X86, "avx512bf16", "bf16", "vdpbf16ps"),
        ("avx512", X86, "avx512vnni", "int8", "vpdpbusd"),
        ("avx2", X86, "avxvnni", "int8", "vpdpbusd"),
        ("neon", ARM, "bf16", "bf16", "bfdot"),
        ("neon", ARM, "dotprod", "int8", "sdot"),
    ],
)
def test_narrow_products_use_dot_product_instructions(name, triple, feature, precision, instruction):
    assert target.describe(name, triple).precision_for(precision) == "fp32"
    assert instruction in forward.assembly(target.describe(name, triple, frozenset([feature])), precision)


@pytest.mark.skipif("avxvnni" not in target._host_features(), reason="needs AVX-VNNI")
def test_int8_on_256_bit_registers(monkeypatch):
    machine = target.describe("avx2", target.host().triple, frozenset(["avxvnni"]))
    monkeypatch.setattr(streaming, "required_host", lambda: machine)
    layer, x = gatework.GRU(13, 37), torch.randn(20, 3, 13)
    narrow = gatework.Stream(layer, 3, "int8")
    assert "avx2, int8" in gatework.explain(narrow)
    assert_close(narrow.run(x), layer(x)[0], 3e-2)
