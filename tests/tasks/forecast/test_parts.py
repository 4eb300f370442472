"""The numerical parts, each against a plain statement of what it computes."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from gatework import Forecaster
from gatework.data.series import SeriesOptions, read_series
from gatework.tasks.forecast.data.level_shifts import LEAST_LIMIT, find_shifts, without_shifts
from gatework.tasks.forecast.data.panel import Framing, Panel
from gatework.tasks.forecast.data.seasons import find_periods
from gatework.tasks.forecast.data.windows import View, Windows
from gatework.tasks.forecast.model import ridge
from gatework.tasks.forecast.scoring import chance
from tests.tasks.forecast.samples import fit, noise, table, weekly, weekly_model


def test_missing_outputs_have_no_pull_on_the_linear_fit():
    x, weights = torch.randn(400, 6), torch.randn(6, 3)
    known = torch.rand(400, 3) > 0.2
    y = torch.where(known, x @ weights, 1000.0)
    torch.testing.assert_close(ridge.fit(x, y, known, torch.ones(400, 1), 1e-9), weights, atol=1e-3, rtol=0)


def test_cross_validation_equals_fitting_without_each_fold():
    x, y, fold = torch.randn(90, 5), torch.randn(90, 2), torch.arange(90) // 30
    predictions = ridge.cross_validate(x, y, torch.ones(90, 1), fold)
    for penalty, predicted in zip(ridge.PENALTIES, predictions, strict=True):
        weights = torch.linalg.solve(x[30:].T @ x[30:] + 60 * penalty * torch.eye(5), x[30:].T @ y[30:])
        torch.testing.assert_close(predicted[:30], x[:30] @ weights, atol=1e-4, rtol=0)


@settings(max_examples=20)
@given(origin=st.integers(3, 70), lookback=st.integers(2, 40), knee=st.sampled_from([0.0, 0.5]))
def test_a_window_reads_nothing_from_its_origin_on(origin, lookback, knee):
    values = np.where(noise(80, 1) > 0.3, np.nan, noise(80))
    values[[0, -1]] = 1
    frame = table(values, other=np.where(np.arange(80) < 9, np.nan, noise(80, 2)))
    changed = frame.copy()
    changed.loc[origin:, ["y", "other"]] = 1e3 * noise(2 * (80 - origin), 3).reshape(-1, 2)
    view = View(lookback, (7,) * (lookback >= 7), (knee,), past_scales=(1.0,))
    seen = []
    for data in (frame, changed):
        panel = Panel.of(read_series(data, SeriesOptions(target="y", past="other")), Framing(4, (7,)))
        batch = Windows(panel, view).gather(panel.origins(np.array([origin]), np.array([origin])))
        past = batch.past(torch.tensor([-2, -1]), torch.tensor([0, 0]))
        seen.append([batch.history, batch.naive_forecasts, batch.mean_change, batch.scaling.centre, past])
        outcomes = batch.scaling.restored(torch.tensor([[-1.0, 0.0, 0.5, 2.0]]))
        assert np.isfinite(outcomes).all()
    torch.testing.assert_close(*seen, atol=0, rtol=0)


@settings(max_examples=30)
@given(
    size=st.integers(24, 70),
    period=st.sampled_from([1, 4, 7]),
    seed=st.integers(0, 99),
    gaps=st.sampled_from([0, 0.15]),
)
def test_level_shifts_are_the_least_squares_fit_at_their_places(size, period, seed, gaps):
    time = np.arange(size)
    values = noise(size, seed) + 9 * (time % period == 0) + 20 * (time >= 8) - 12 * (time >= size - 6)
    known = np.random.default_rng(seed).random(size) >= gaps
    found = (
        find_shifts(torch.from_numpy(np.where(known, values, np.nan))[None], period).parts[0].sum(0).numpy()
    )
    steps = time[:, None] <= np.flatnonzero(np.abs(np.diff(found)) > 1e-9)
    phases = time[:, None] % period == np.arange(period)
    heights = np.linalg.lstsq(np.c_[steps, phases][known].astype(float), values[known])[0][:2]
    assert steps.shape[1] == 2
    np.testing.assert_allclose(found, steps @ heights, atol=1e-9)


@pytest.mark.parametrize(
    "values", [noise(56), noise(56) + 90 * (np.arange(56) == 54), np.full(56, 1e9), [1.0, 5.0]]
)
def test_noise_a_spike_a_constant_and_a_tiny_window_have_no_level_shift(values):
    history = torch.tensor(np.array([values]))
    assert without_shifts(history, 1, torch.tensor([[LEAST_LIMIT]])).equal(history)


STEPS = np.arange(1500)
DAY = np.sin(2 * np.pi * STEPS / 24)


@pytest.mark.parametrize(
    ("values", "periods"),
    [
        (DAY + 0.3 * noise(1500) + 0.01 * STEPS, (24,)),
        (DAY + 0.1 * noise(1500) + (STEPS % 168 < 48), (24, 168)),
        (np.sin(2 * np.pi * STEPS / 50), (50,)),
        (noise(1500), ()),
        (noise(1500).cumsum(), ()),
    ],
)
def test_seasons_are_found_without_dates(values, periods):
    assert find_periods(read_series(pd.DataFrame({"y": values})), np.array([1500])) == periods


def test_chance_is_exceeded_about_one_time_in_twenty():
    groups, draws = np.arange(40) // 8, noise(40 * 2000).reshape(2000, 40)
    assert np.mean([abs(draw.sum()) > chance.margin(draw, groups) for draw in draws]) == pytest.approx(
        0.05, abs=0.015
    )


@pytest.mark.parametrize("cell", ["gru", "rnn"])
def test_other_cells_train(cell):
    model = fit(weekly(200), cell=cell)
    assert type(model.network_.recurrent).__name__ == cell.upper()
    assert model.backtest_.against_naive.gain > 0


def test_a_seed_repeats_and_leaves_the_callers_random_state():
    before = torch.get_rng_state()
    again = clone(weekly_model())
    assert isinstance(again, Forecaster)
    assert again.fit(weekly(600)).history_ == weekly_model().history_
    assert again.predict(weekly(600)).equals(weekly_model().predict(weekly(600)))
    assert torch.equal(before, torch.get_rng_state())
    assert fit(weekly(600), 7, seed=1).history_ != again.history_
