"""Which calls take the kernels, and with which tiles, on the cards that the rules were made for."""

from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gatework
from gatework.cells import Variant
from gatework.engine.gpu import backend
from gatework.engine.gpu.geometry import Geometry
from gatework.engine.gpu.tiles import Partition, tiles_for
from tests.support.gpu import A100, DEVICE, H100, RTX_3060, kernels, spec_of, unforced
from tests.support.parity import environment

FP32, BF16, FP16 = torch.float32, torch.bfloat16, torch.float16


def explained(sizes, dtype, card=H100, tf32=True, kind=gatework.LSTM, built=None, **options):
    steps, batch, inputs, hidden = sizes
    layer = kind(inputs, hidden, init="torch", device="meta", dtype=dtype, **built or {}).to_empty(
        device=DEVICE
    )
    x = torch.zeros((), dtype=dtype, device=DEVICE).expand(steps, batch, inputs)
    with (
        kernels(card, tf32=tf32),
        unforced(),
        mock.patch("gatework.engine.gpu.first_use.obstacle", return_value=""),
    ):
        return gatework.explain(layer, x, **options)


@pytest.mark.parametrize("kind", [gatework.LSTM, gatework.GRU])
@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [
        ((512, 32, 64, 64), BF16),
        ((512, 32, 128, 128), BF16),
        ((512, 32, 128, 256), FP32),
        ((512, 32, 128, 256), FP16),
        ((200, 20, 100, 300), FP32),
        ((365, 256, 32, 256), FP32),
        ((512, 64, 128, 512), FP16),
        ((512, 16, 768, 768), FP32),
        ((256, 64, 1024, 1024), BF16),
        ((256, 64, 1024, 1024), FP32),
        ((256, 1, 256, 1024), FP16),
        ((64, 4096, 64, 256), BF16),
        ((256, 512, 64, 64), FP32),
        ((250, 2048, 64, 128), FP32),
        ((250, 2048, 64, 128), BF16),
    ],
)
def test_the_kernels_run_where_they_were_measured_to_be_faster(sizes, dtype, kind):
    assert explained(sizes, dtype, kind=kind).startswith("Triton kernels")


@pytest.mark.parametrize(
    ("sizes", "dtype", "options", "reason"),
    [
        ((512, 32, 64, 64), FP32, {}, "persistent kernels for a small batch"),
        ((512, 32, 128, 128), FP16, {}, "persistent kernels for a small batch"),
        ((512, 16, 1024, 1024), FP16, {}, "persistent kernels for one float16 layer"),
        ((64, 32, 256, 256), FP16, {}, "persistent kernels for one float16 layer"),
        ((16, 512, 128, 128), FP32, {}, "persistent kernels for a small batch"),
        ((256, 512, 256, 1024), BF16, {}, "fills the card"),
        ((4, 32, 128, 256), FP32, {}, "bound by the host"),
        ((512, 32, 128, 256), FP32, {"tf32": False}, "without TF32"),
        ((512, 16, 128, 768), BF16, {"card": RTX_3060}, "do not fit"),
        ((512, 32, 128, 256), FP16, {"card": H100._replace(capability=75)}, "from Ampere"),
        ((512, 32, 128, 256), torch.float64, {}, "the input is torch.float64"),
    ],
)
def test_cudnn_takes_the_rest(sizes, dtype, options, reason):
    found = explained(sizes, dtype, **options)
    assert found.startswith("torch's own operator")
    assert reason in found


def test_the_kernels_run_whatever_cudnn_lacks():
    sizes = 4, 2, 3, 64
    for options in [{"reset": torch.ones(4, 2)}, {"built": {"layer_norm": True}}, {"kind": gatework.MinGRU}]:
        assert explained(sizes, FP32, **options).endswith("because cuDNN lacks this cell or option")
    assert explained((512, 2, 3, 64), FP32, lengths=[512, 20]).endswith("because no rule favours cuDNN here")


def test_forcing_the_kernels_fails_where_they_cannot_run():
    with (
        environment(GATEWORK_BACKEND="triton", TRITON_INTERPRET="0"),
        pytest.raises(RuntimeError, match="CUDA device"),
    ):
        gatework.GRU(3, 5)(torch.zeros(2, 3))
    with (
        kernels(),
        mock.patch.object(backend, "_has_triton", return_value=False),
        pytest.raises(RuntimeError, match="pip install triton"),
    ):
        gatework.GRU(3, 5)(torch.zeros(2, 3))


@pytest.mark.parametrize(
    ("batch", "hidden", "dtype", "forward", "backward"),
    [  # rows, units, warps, and whether the tiles go through a mailbox
        (32, 64, BF16, (2, 64, 4, False), (2, 64, 4, False)),
        (32, 128, BF16, (1, 128, 4, False), (1, 128, 4, False)),
        (32, 128, FP32, (2, 16, 4, True), (2, 16, 4, True)),
        (32, 256, BF16, (2, 32, 4, True), (2, 32, 4, True)),
        (20, 320, FP32, (4, 16, 4, True), (4, 16, 4, True)),
        (256, 256, FP32, (16, 32, 8, True), (16, 32, 8, True)),
        (64, 512, FP32, (16, 16, 4, True), (16, 16, 4, True)),
        (64, 512, BF16, (8, 32, 8, True), (8, 32, 4, True)),
        (16, 768, FP32, (16, 8, 4, False), (16, 8, 8, True)),
        (64, 1024, BF16, (32, 16, 4, False), (32, 16, 4, False)),
        (2048, 128, FP32, (64, 32, 8, False), (64, 32, 8, False)),
    ],
)
def test_the_rule_gives_the_tiles_that_were_measured_on_an_h100(batch, hidden, dtype, forward, backward):
    geometry = Geometry(spec_of("lstm", hidden, dtype), H100)
    found = [tiles_for(geometry, batch, each) for each in (False, True)]
    assert [(*tiles[:3], tiles.tagged) for tiles in found] == [forward, backward]


def test_the_kernels_take_short_calls_for_which_torch_would_copy_the_weights():
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert explained((4, 32, 64, 64), FP32).startswith("Triton kernels")


@given(
    st.sampled_from([H100, A100, RTX_3060, RTX_3060._replace(processors=7, shared_bytes=64 << 10)]),
    st.sampled_from(["lstm", "gru_reset_before", "rnn_tanh", "min_gru"]),
    st.tuples(st.integers(1, 700), st.sampled_from([1, 1, 3]), st.integers(1, 2), st.integers(1, 5000)),
    st.sampled_from([FP32, BF16]),
    st.booleans(),
    st.booleans(),
)
def test_waiting_programs_each_have_a_multiprocessor(card, cell, sizes, dtype, layer_norm, backward):
    units, heads, directions, batch = sizes
    spec = spec_of(
        cell, units * heads, dtype, Variant(layer_norm=layer_norm), heads=heads, directions=directions
    )
    geometry = Geometry(spec, card)
    partition = Partition(geometry, tiles_for(geometry, batch, backward), backward)
    if geometry.obstacle:
        assert units * heads > 32 * card.processors
        return
    launches = partition.launches(batch)
    assert [first + lane for first, grid in launches for lane in range(grid[2])] == list(
        range(geometry.lanes)
    )
    assert partition.team * partition.tiles.units == geometry.units.padded
    assert not partition.tiles.resident or partition.weight_bytes < card.shared_bytes
    assert not geometry.cooperates or all(0 < x * y * z <= card.processors for _, (x, y, z) in launches)


def test_a_few_sets_of_kernels_serve_all_batch_sizes():
    geometry = Geometry(spec_of("lstm", 256, FP32), H100)
    assert len({tiles_for(geometry, batch, True) for batch in range(1, 5000)}) <= 7
