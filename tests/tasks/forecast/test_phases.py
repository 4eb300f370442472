"""The decoder that reads each step's phase, on far less data than it takes by default."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gatework
from gatework.data.series import SeriesOptions, read_series
from gatework.tasks.forecast import training
from gatework.tasks.forecast.data.panel import Framing, Panel
from gatework.tasks.forecast.data.windows import View, Windows
from gatework.tasks.forecast.model.phases import at_last_level, phases, seasons_to_read
from gatework.tasks.forecast.model.search import Search
from tests.tasks.forecast.samples import fit, noise, table

VIEW = View(14, (7,), (0.0,), phases=((7, 6), (21, 3)))


def batch_of(values, origin, shift_limits=()):
    panel = Panel.of(read_series(table(values), SeriesOptions()), Framing(9, (7, 21)))
    origins = panel.origins(np.array([origin]), np.array([origin]))
    return Windows(panel, VIEW, shift_limits=shift_limits).gather(origins)


def seen_at(values, origin):
    return phases(batch_of(values, origin), torch.zeros(1, 9))


def shops(seeds, steps=230):
    """Each has a season of its own, under noise that takes many seasons to average out."""
    return [50 + 2 * np.resize(noise(6, 1000 + seed), steps) + 2 * noise(steps, seed) for seed in seeds]


@pytest.fixture(scope="module")
def trained():
    plan = training.plan

    def brief(*arguments):
        shape, stage = plan(*arguments)
        return shape, replace(stage, steps=75, average_over=5, rate=5e-3)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "AMPLE_VALUES", 1000)
        patch.setattr(training, "plan", brief)
        patch.setattr(Search, "_lookbacks", lambda _: [12])
        return fit(shops(range(40)), 6, period=6, pretrained=False)


def test_it_learns_from_seasons_before_the_linear_paths_window(trained):
    rows = trained.roll({f"new {n}": each for n, each in enumerate(shops(range(50, 90)))}, every=6)
    rows = rows[rows["time"] > 170]
    own, linear = ((rows[name] - rows["actual"]).abs().mean() for name in ("forecast", "linear"))
    assert own < 0.93 * linear
    assert trained.lookback_ == 168
    assert "phase in the last 168 steps" in trained.notes_[-1]


def test_the_rows_that_it_says_it_reads_are_enough_and_a_saved_model_keeps_it(trained, tmp_path):
    (values,) = shops([99], 400)
    trained.save(tmp_path / "model.gw")
    found = gatework.load(tmp_path / "model.gw").predict(values[-trained.lookback_ :])
    pd.testing.assert_series_equal(found["forecast"], trained.predict(values)["forecast"])


@pytest.mark.parametrize("steps_back", [20, 60, 150])
def test_an_older_level_does_not_pull_the_forecast(trained, steps_back):
    (values,) = shops([99])
    moved = values + 30 * (np.arange(len(values)) < len(values) - steps_back)
    np.testing.assert_allclose(*(trained.predict(each)["forecast"] for each in (values, moved)), atol=1.5)


@settings(max_examples=20)
@given(origin=st.integers(3, 95), size=st.sampled_from([1e-6, 1.0, 1e9]))
def test_it_reads_nothing_from_the_origin_on_and_no_unit(origin, size):
    values = noise(100) + np.arange(100) % 7
    changed = np.where(np.arange(100) < origin, values, 1e3) * size
    for found, expected in zip(seen_at(changed, origin), seen_at(values, origin), strict=True):
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@settings(max_examples=20)
@given(period=st.integers(2, 30), steps=st.integers(60, 90))
def test_a_season_keeps_its_shape_and_takes_the_last_level(period, steps):
    season, time = np.resize(noise(period), steps), np.arange(steps)
    found = at_last_level(torch.tensor(season + 9 * (time < 10)).float()[None], period)[0].numpy()
    np.testing.assert_allclose(found[10 + period // 2 :], season[10 + period // 2 :], atol=1e-5)
    assert found[:period].mean() < season[:period].mean() + 9 * min(period, 10) / period / 2


def test_older_steps_move_with_a_window_whose_level_shift_is_taken_out():
    values = noise(100) + 500 * (np.arange(100) >= 90)
    assert batch_of(values, 95, (5.0,)).long_history.abs().max() < 10


@pytest.mark.parametrize(
    ("periods", "horizon", "lookback", "expected"),
    [
        ((24, 168), 48, None, ((24, 28), (168, 5))),
        ((7, 365), 28, None, ((7, 28), (365, 4))),
        ((24, 168), 48, 200, ((24, 8),)),
        ((1440,), 60, None, ()),
        ((24,), 720, None, ()),
        ((), 12, None, ()),
    ],
)
def test_the_seasons_keep_within_a_given_lookback_and_the_limits(periods, horizon, lookback, expected):
    assert seasons_to_read(periods, horizon, lookback) == expected
