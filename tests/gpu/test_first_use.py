"""A card that nobody has tried gives the right result or falls back, with one warning, and never hangs."""

import threading
import warnings
from unittest import mock

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import gatework
from examples.cell_gallery import spiking
from gatework.engine import dispatch
from gatework.engine.gpu import first_use, steps, tiles
from tests.support.gpu import DEVICE, SMALL, check, kernels, simulated_only, unforced
from tests.support.parity import assert_close, environment, results_and_gradients

pytest.importorskip("triton")
from gatework.engine.gpu.kernels import compiler, frame, pointwise, step


def with_reset(layer, x):
    return layer(x, reset=x[..., 0] > 1)


def assert_falls_back(reason):
    """To the reference where cuDNN lacks the call, and to cuDNN where it has it."""
    layer, x = gatework.GRU(2, 5).to(DEVICE), torch.randn(3, 2, 2, device=DEVICE)
    with environment(GATEWORK_BACKEND="reference"):
        expected = results_and_gradients(layer, [x], with_reset)
    with unforced(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", RuntimeWarning)
        for _ in range(2):
            assert_close(results_and_gradients(layer, [x], with_reset), expected)
        explained = gatework.explain(layer, x, reset=x[..., 0] > 1)
        with mock.patch.object(dispatch.TRITON, "drawback", return_value=""):
            layer(x)[0].sum().backward()
            assert gatework.explain(layer, x).startswith("torch's own operator")
    assert explained.startswith("reference loop, because the Triton kernels for this layer " + reason)
    assert [reason in str(each.message) for each in caught] == [True]
    with pytest.raises(RuntimeError, match="GATEWORK_BACKEND=triton cannot run"):
        with_reset(layer, x)


@pytest.mark.parametrize(
    ("build", "dtype", "features"),
    [
        (
            lambda: gatework.LSTM(3, 5, layer_norm=True, zoneout=0.1, recurrent_dropout=0.1),
            torch.bfloat16,
            "mask",
        ),
        (lambda: gatework.Recurrent(spiking, 3, 20), torch.bfloat16, None),
        (lambda: gatework.RNN(3, 20, nonlinearity="relu", batch_first=True), torch.float32, "reset"),
        (
            lambda: gatework.Recurrent(gatework.cell(1)(lambda s, h: s.gates[0].log()), 3, 5),
            torch.float16,
            None,
        ),
    ],
)
def test_right_kernels_pass_despite_rounding_thresholds_and_nan(build, dtype, features):
    layer, x = build().to(DEVICE, dtype), torch.randn(2, 2, 3).to(DEVICE, dtype)
    flags = {features: torch.ones(2, 2, device=DEVICE)} if features else {}
    with kernels(checks_first_use=True, tf32=True):
        assert gatework.explain(layer, x, **flags).startswith("Triton kernels")


def test_it_runs_once_on_a_full_grid_and_leaves_no_trace():
    layer, x = gatework.RNN(2, 70).to(DEVICE), torch.randn(2, 1, 2, device=DEVICE, requires_grad=True)
    generators = [torch.get_rng_state, *[torch.cuda.get_rng_state] * (DEVICE.type == "cuda")]
    before = [state() for state in generators]
    with kernels(SMALL._replace(processors=12), checks_first_use=True) as seen:
        # Checkpointing would notice any tensor that the check saved.
        checkpoint(layer, x, use_reentrant=False)[0].sum().backward()
        gatework.explain(layer, torch.zeros(9, 2, 2, device=DEVICE))
    assert [grid for name, grid in seen.launches if name == "backward"] == [(6, 2, 1), (6, 1, 1)]
    assert all(torch.equal(state(), old) for state, old in zip(generators, before, strict=True))


def test_wrong_kernels_are_not_used():
    with kernels(checks_first_use=True), mock.patch.dict(pointwise.PRIMITIVES, sub="{0} - 0.9 * {1}"):
        assert_falls_back("disagree with the reference loop")


@simulated_only
@pytest.mark.parametrize("tagged", [False, True])
def test_a_wait_that_ends_early_is_noticed(tagged):
    with (
        kernels(checks_first_use=True),
        mock.patch.object(tiles, "_tagged_tiles", tiles._tagged_tiles if tagged else lambda *_: None),
        mock.patch.object(
            frame.Frame, "limits", lambda self: f"1, {self.pointer('meeting', torch.int32)} + 1"
        ),
        mock.patch.object(first_use, "_TRIALS", 1),
        pytest.warns(RuntimeWarning, match="disagree"),
    ):
        assert "disagree" in first_use_of(gatework.RNN(2, 70))


def first_use_of(layer):
    with unforced():
        return gatework.explain(layer, torch.zeros(2, 2, 2), reset=torch.ones(2, 2))


def test_kernels_that_cannot_be_built_are_not_used():
    with kernels(), mock.patch.object(compiler, "kernel_for", side_effect=OSError("no C compiler")):
        assert_falls_back("could not be built (OSError: no C compiler)")


def test_kernels_that_do_not_fit_are_not_used():
    with kernels(), mock.patch.object(compiler, "kernel_for", return_value=mock.Mock(fits=False)):
        assert_falls_back("do not fit in shared memory")


@pytest.mark.parametrize("failing", ["forward", "backward"])
def test_a_launch_that_fails_later_is_made_good(failing):
    with kernels() as seen:
        seen.failing = failing
        assert_falls_back("could not be launched (too many blocks")


@simulated_only
def test_programs_that_cannot_meet_give_up(monkeypatch):
    monkeypatch.setattr(first_use, "PATIENCE", 5)
    with kernels(checks_first_use=True) as seen:
        seen.simulator.resident = 2
        with pytest.warns(RuntimeWarning, match="all their programs at once"):
            assert first_use_of(gatework.RNN(2, 70)).startswith("reference loop")

    monkeypatch.setattr(steps, "PATIENCE", 5)
    with kernels() as seen:
        seen.simulator.resident = 2
        with pytest.raises(SystemError, match="trapped"):
            gatework.RNN(2, 70)(torch.zeros(2, 2, 2))


def test_running_out_of_memory_condemns_nothing():
    layer, x = gatework.GRU(2, 5).to(DEVICE), torch.zeros(1, 1, 2, device=DEVICE)
    with kernels():
        with (
            mock.patch.object(first_use, "_agrees", side_effect=torch.OutOfMemoryError),
            pytest.raises(torch.OutOfMemoryError),
        ):
            layer(x)
        assert gatework.explain(layer, x).startswith("Triton kernels")


def test_a_graph_capture_is_not_disturbed():
    layer = gatework.GRU(2, 5).to(DEVICE)
    x, reset = torch.zeros(1, 1, 2, device=DEVICE), torch.ones(1, 1, device=DEVICE)
    with kernels() as seen, unforced():
        with mock.patch.object(first_use, "is_capturing", return_value=True):
            assert "before a CUDA graph's capture" in gatework.explain(layer, x, reset=reset)
        assert not seen.launches
        assert gatework.explain(layer, x, reset=reset).startswith("Triton kernels")


def test_threads_share_one_check():
    layer, x = gatework.GRU(2, 5).to(DEVICE), torch.zeros(1, 1, 2, device=DEVICE)
    with kernels(), mock.patch.object(first_use, "_agrees", return_value=True) as agrees:
        threads = [threading.Thread(target=gatework.explain, args=(layer, x)) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert agrees.call_count == 1


@simulated_only
def test_the_simulator_notices_an_address_outside_its_tensor():
    with (
        kernels(),
        mock.patch.object(step.StepWriter, "inside", return_value=""),
        pytest.raises(AssertionError, match="outside its tensor"),
    ):
        check(gatework.GRU(2, 5))
