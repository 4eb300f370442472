"""Without a GPU: the kernels compile for each kind of card, fit in it, and keep their time loops lean."""

import subprocess
import sys
from unittest import mock

import pytest
import torch

import gatework
from gatework.cells import Variant, Zoneout
from gatework.cells.derivative import RULES
from gatework.cells.symbol import REDUCTIONS
from gatework.engine import Layout
from gatework.engine.gpu.card import is_interpreted
from gatework.engine.gpu.geometry import Geometry
from gatework.engine.gpu.tiles import Partition, tiles_for
from tests.support.gpu import A100, H100, RTX_3060, spec_of
from tests.support.parity import environment

pytest.importorskip("triton")
from benchmarks.gpu.code import resources, time_loop
from gatework.engine.gpu.kernels import compiler
from gatework.engine.gpu.kernels.backward import Backward
from gatework.engine.gpu.kernels.compiler import compiled_for
from gatework.engine.gpu.kernels.forward import Forward
from gatework.engine.gpu.kernels.packing import Packing
from gatework.engine.gpu.kernels.pointwise import PRIMITIVES

pytestmark = pytest.mark.skipif(is_interpreted(), reason="the interpreter compiles nothing")
FP32, BF16, FP16 = torch.float32, torch.bfloat16, torch.float16
MOST_OPTIONS = Variant(True, False, True, True, Zoneout.SAMPLED, True)


def time_loops(spec, batch, card):
    geometry = Geometry(spec, card)
    for writer in (Forward, Backward):
        partition = Partition(geometry, tiles_for(geometry, batch, writer is Backward), writer is Backward)
        yield compiled_for(writer(partition).finished(), card.capability)


def assert_fits(spec, batch, card, stack=128):
    for compiled in time_loops(spec, batch, card):
        assert compiled.metadata.shared <= card.shared_bytes
        assert resources(compiled)["STACK"] <= stack
        assert ("mma" in compiled.asm["ptx"]) == (
            spec.cell != "min_gru" and (spec.tf32 or spec.narrow != FP32)
        )


@pytest.mark.parametrize("card", [A100, RTX_3060, H100], ids=lambda card: f"sm_{card.capability}")
@pytest.mark.parametrize(
    ("cell", "hidden", "dtype", "batch"),
    [("lstm", 128, BF16, 32), ("lstm", 256, FP32, 32), ("gru", 300, FP16, 20), ("lstm", 512, BF16, 64)],
)
def test_plain_layers_fit(cell, hidden, dtype, batch, card):
    assert_fits(spec_of(cell, hidden, dtype), batch, card)


@pytest.mark.parametrize(
    ("spec", "card"),
    [
        (spec_of("lstm", 100, FP16), RTX_3060._replace(shared_bytes=64 << 10)),
        (spec_of("lstm", 256, FP32, MOST_OPTIONS, width=100, traced=True, masked=True, resets=True), H100),
        (spec_of("gru_reset_before", 128, BF16, layout=Layout.PACKED, heads=2, directions=2), A100),
        (spec_of("min_gru", 384, FP32, layout=Layout.BATCH_MAJOR), RTX_3060),
        (spec_of("slstm", 2048, BF16), H100),
        (spec_of("gru", 128, FP32, tf32=False), A100),
    ],
    ids=["64 KB", "most options", "heads", "no matrix", "streamed weights", "no TF32"],
)
def test_other_layers_fit(spec, card):
    assert_fits(spec, 16, card)


def test_a_large_batch_fits_in_registers_without_hoppers_tensor_cores():
    assert_fits(spec_of("lstm", 256, FP32), 1024, RTX_3060)


def test_a_compiled_kernel_is_launched_with_its_arguments_in_order():
    listing = Packing(Geometry(spec_of("gru", 8, FP32), H100), False).listing(4)
    with mock.patch.object(compiler, "compiled_for") as compiled_for:
        compiled = compiled_for.return_value
        compiled.metadata.shared = H100.shared_bytes
        assert not compiler.Kernel(listing, A100).fits
        compiler.Kernel(listing, H100).launch((3, 1, 1), {each.name: each for each in listing.arguments})
    compiled.__getitem__.assert_called_with((3, 1, 1))
    compiled.__getitem__.return_value.assert_called_once_with(*listing.arguments)


def test_every_primitive_and_packing_compile():
    def every(step, h):
        x = step.from_input[0]
        unary = (
            torch.tanh,
            torch.sigmoid,
            torch.exp,
            torch.log,
            torch.log1p,
            torch.expm1,
            torch.sqrt,
            torch.abs,
        )
        unary += (
            torch.sin,
            torch.cos,
            torch.atan,
            torch.erf,
            torch.round,
            torch.floor,
            torch.nn.functional.softplus,
        )
        return sum(function(x) for function in unary) + torch.maximum(x, h) + x.amax(-1, keepdim=True)

    spec = spec_of(gatework.Recurrent(gatework.cell(1)(every), 3, 16)._key, 16, FP32)
    assert all(compiled.asm["cubin"] for compiled in time_loops(spec, 4, H100))
    spec = spec_of("gru_reset_before", 200, BF16, Variant(layer_norm=True), heads=2)
    for unpacks in (False, True):
        assert compiled_for(Packing(Geometry(spec, H100), unpacks).listing(4), 90).metadata.shared < 48 << 10


def counted(loop):
    return loop["exp"], loop["load"], loop["store"], loop["elementwise_inline_asm"]


@pytest.mark.parametrize(("hidden", "dtype", "waits"), [(128, BF16, 0), (256, FP32, 1)])
def test_the_time_loop_reads_no_weights_and_computes_each_gate_once(hidden, dtype, waits):
    forward, backward = map(time_loop, time_loops(spec_of("lstm", hidden, dtype), 32, H100))
    assert counted(forward) == (5, 1, 4 + waits, waits)
    assert counted(backward) == (1, 3, 1 + waits, waits)
    assert max(forward["convert_layout"], backward["convert_layout"]) <= 8


def test_layer_norm_waits_three_times_a_step():
    loops = time_loops(spec_of("lstm", 256, FP32, Variant(layer_norm=True)), 64, H100)
    assert [counted(time_loop(compiled))[-1] for compiled in loops] == [3, 3]


def test_every_primitive_has_triton_code():
    assert {*PRIMITIVES, *REDUCTIONS} == set(RULES) - {"custom", "pow", "detach"}


def test_tritons_own_interpreter_runs_a_layer():
    script = (
        "import torch, gatework; layer, x = gatework.GRU(2, 70), torch.randn(2, 2, 2)\n"
        "print(gatework.explain(layer, x)); ours = layer(x)[0]\n"
        "torch.testing.assert_close(ours, gatework.restore(layer)(x)[0])"
    )
    with environment(GATEWORK_BACKEND="triton", TRITON_INTERPRET="1"):
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Triton kernels")
