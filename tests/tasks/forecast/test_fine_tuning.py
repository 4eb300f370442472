"""Fine-tuning the pretrained network, on far less data than it takes by default."""

import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import gatework
from gatework.tasks.forecast import training
from gatework.tasks.forecast.model import fine_tuning
from gatework.tasks.forecast.model.ensemble import shipped_network
from gatework.tasks.forecast.pretrained import QUANTILES, Prediction, load_pretrained
from tests.support.tasks import Recorder
from tests.tasks.forecast.samples import fit, noise

pytestmark = pytest.mark.filterwarnings("ignore:Set aside")


def swinging(seed, steps=60):
    """Logarithms that overshoot at each step, which few generated series do."""
    logs = noise(steps, seed)
    for step in range(1, steps):
        logs[step] -= 0.9 * logs[step - 1]
    return 50 * np.exp(0.4 * logs)


SERIES = [swinging(seed) for seed in range(30)]
AWKWARD = [np.full(60, 7.0), np.r_[swinging(30, 10), np.full(40, np.nan), swinging(31, 10)], swinging(32, 4)]


@pytest.fixture(scope="module", autouse=True)
def _little_data():
    plan = training.plan

    def brief(*arguments):
        shape, stage = plan(*arguments)
        return shape, replace(stage, steps=25)

    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "LEAST_VALUES": 1000,
            "MOST_STEPS": 20,
            "VALUES_A_STEP": 1,
            "TOKENS": 512,
        }.items():
            patch.setattr(fine_tuning, name, value)
        patch.setattr(training, "plan", brief)
        yield


@pytest.fixture(scope="module")
def tuned(_little_data):
    return fit(SERIES + AWKWARD, 2, period=1)


def test_it_lowers_the_error_on_new_series(tuned):
    values = torch.from_numpy(np.array([swinging(seed) for seed in range(100, 300)]))
    with torch.no_grad():
        before = shipped_network()(values[:, :-2], (), 2).median
        after = tuned.model_.ask_pretrained(values[:, :-2], 2, 0.8)[0]
    errors = [(each / values[:, -2:]).clamp_min(1e-3).log().abs().mean() for each in (before, after)]
    assert errors[1] < 0.95 * errors[0]
    assert tuned.model_.design.asinh_scale > 0
    assert "fine-tuned" in tuned.notes_[-1]


def test_the_shipped_network_is_left_as_it_is(tuned):
    assert tuned.model_.pretrained is not shipped_network()
    torch.testing.assert_close(shipped_network().state_dict(), load_pretrained().state_dict(), atol=0, rtol=0)


def test_a_saved_model_keeps_it_and_a_warm_start_goes_on_from_a_copy(tuned, tmp_path):
    tuned.save(tmp_path / "model.gw")
    loaded = gatework.load(tmp_path / "model.gw")
    pd.testing.assert_frame_equal(loaded.predict(SERIES), tuned.predict(SERIES))
    loaded.progress, earlier = tuned.progress, loaded.model_
    loaded.fit([2 * each for each in SERIES], warm_start=True)
    assert loaded.model_.design.asinh_scale == earlier.design.asinh_scale
    torch.testing.assert_close(earlier.pretrained.state_dict(), tuned.model_.pretrained.state_dict())


def test_a_copy_that_does_worse_is_dropped(monkeypatch):
    monkeypatch.setattr(fine_tuning._Tuner, "train", lambda self, *_: self.network.head.bias.fill_(3))
    model = fit(SERIES, 2, period=1).model_
    assert model.pretrained is shipped_network()
    assert not model.design.fine_tuned
    assert not model.design.asinh_scale


def test_the_mean_on_logarithms_is_that_of_the_values():
    normal = 0.7 * torch.special.ndtri(torch.tensor([[QUANTILES]]))
    made = Prediction(normal, torch.zeros(1, 1), torch.ones(1, 1)).transformed(torch.exp)
    assert made.mean.item() == pytest.approx(np.exp(0.7**2 / 2), rel=0.02)
    assert made.median.item() == 1


def test_a_run_that_stops_while_fine_tuning_resumes_exactly(tuned, tmp_path):
    class Stopping(Recorder):
        def advance(self, stage, done, detail=""):
            if stage == "Fine-tuning" and detail == "step 5":
                signal.raise_signal(signal.SIGINT)

    stopped, resumed = (gatework.Forecaster(2, period=1) for _ in range(2))
    stopped.progress, resumed.progress = Stopping(), Recorder()
    with pytest.raises(KeyboardInterrupt):
        stopped.fit(SERIES + AWKWARD, checkpoint=tmp_path / "run")
    resumed.fit(SERIES + AWKWARD, checkpoint=tmp_path / "run", resume=True)
    torch.testing.assert_close(resumed.model_.state_dict(), tuned.model_.state_dict(), atol=0, rtol=0)
