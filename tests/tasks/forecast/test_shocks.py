"""Collapses, closures and reopenings at the end of a history, each through `Forecaster`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gatework
from tests.support.tasks import Recorder
from tests.tasks.forecast.samples import fit, noise, office, table

ROWS = {"MS": 120, "D": 200}


def usual(frequency, rows):
    period = {"MS": 12, "D": 7}[frequency]
    return 1000 * (1 + 0.2 * np.sin(2 * np.pi * np.arange(rows) / period))


def history(frequency, factors):
    """The usual rows, and then one for each factor on the usual level."""
    rows = ROWS[frequency] + len(factors)
    factors = np.concatenate([np.ones(ROWS[frequency]), factors])
    return table(usual(frequency, rows) * factors * (1 + 0.02 * noise(rows)), frequency)


@cache
def model_of(frequency, pretrained=True):
    return fit(history(frequency, []), 6, pretrained=pretrained, max_time=0.05)


def shares(frequency, factors, model=None, **options):
    """The forecast and its interval as shares of the usual level; and what the run said."""
    model, frame = model or model_of(frequency), history(frequency, factors)
    model.progress = Recorder()
    found = model.predict(frame, **options)[["forecast", "lower", "upper"]].to_numpy().T
    return *found / usual(frequency, len(frame) + 6)[-6:], model.progress


@pytest.mark.parametrize("pretrained", [True, False])
@pytest.mark.parametrize(
    ("frequency", "factors"),
    [("MS", [0.6, 0.08]), ("MS", [0.6, 0.08, 0.09, 0.1]), ("D", [0.7, 0.4, 0.2, 0.1])],
)
def test_a_collapse_is_followed_and_the_interval_reaches_back(frequency, factors, pretrained):
    forecast, lower, upper, said = shares(frequency, factors, model_of(frequency, pretrained))
    assert_allclose(forecast, factors[-1], rtol=0.25)
    assert (lower < factors[-1]).all()
    assert upper[-1] > 0.5
    assert any("has lately fallen" in text for text in said.warnings)


@settings(max_examples=25)
@given(factor=st.sampled_from([0.05, 0.3, 0.5, 2, 3, 10]), since=st.integers(4, 9), daily=st.booleans())
def test_after_a_shock_the_intervals_hold_the_new_level_and_never_cross(factor, since, daily):
    frequency, factors = "D" if daily else "MS", [factor**0.5] + [factor] * since
    narrow, wide = (shares(frequency, factors, level=level) for level in (80, 95))
    assert ((narrow[1] < 1.03 * factor) & (0.97 * factor < narrow[2])).all()
    assert (np.diff([wide[1], narrow[1], narrow[0], narrow[2], wide[2]], axis=0) >= 0).all()


def test_the_interval_narrows_again_once_the_new_level_has_held():
    _, lower, upper, said = shares("D", [0.5] * 30)
    assert (upper - lower).max() < 0.1
    assert not said.warnings


@pytest.mark.parametrize("kind", ["one odd value", "a decline to zero", "a yearly rush", "sparse sales"])
def test_what_is_no_shock(kind):
    values = {
        "one odd value": np.append(100 + noise(99), 5),
        "a decline to zero": np.arange(100.0, 0, -1) + 0.2 * noise(100),
        "a yearly rush": (100 + noise(24)) * np.tile([1] * 10 + [6, 6], 2),
        "sparse sales": np.append(np.random.default_rng(0).poisson(0.4, 98), [4, 6]),
    }[kind]
    frame = table(values, "MS")
    model = fit(frame)
    model.predict(frame)
    assert not any("has lately" in text for text in model.progress.warnings)


@pytest.mark.parametrize("days", [3, 10, 30, 90])
def test_a_closure_that_goes_on_is_forecast_as_zero_for_as_long_again(days):
    forecast, lower, upper, said = shares("D", [0] * days)
    assert not forecast[:days].any()
    assert not lower.any()
    assert_allclose(forecast[days:], 1, rtol=0.1)
    assert days > 30 or upper[-1] > 0.8
    assert any("taken for a closure" in text for text in said.warnings)


@pytest.mark.parametrize("factor", [0.1, 1])
def test_a_reopening_is_followed_and_the_closure_is_named_as_one(factor):
    forecast, _, _, said = shares("D", [0] * 20 + [factor] * 3)
    assert_allclose(forecast, factor, rtol=0.25)
    assert any("a closure" in text and "from 2020-07-19 to 2020-08-07" in text for text in said.notes)
    assert not any("outlier" in text for text in said.notes + said.warnings)


def test_a_saved_model_allows_for_a_shock_too(tmp_path):
    model_of("MS").save(tmp_path / "model.gw")
    loaded = gatework.load(tmp_path / "model.gw")
    assert_allclose(shares("MS", [0.6, 0.08], loaded)[:3], shares("MS", [0.6, 0.08])[:3])


def test_a_start_after_many_zeros_is_neither_a_running_total_nor_sparse():
    model = fit(table(np.append(np.zeros(30), [580, 830, 1040])))
    assert not any("running total" in text or "adds up" in text for text in model.notes_)


def test_the_quiet_morning_of_a_first_saturday_is_no_collapse():
    times = pd.date_range("2024-03-04", "2024-03-09 09:00", freq="h")
    rush = np.where(times.day_of_week < 5, np.interp(times.hour, [6, 7, 8, 9, 10], [1, 2, 12, 6, 1]), 1)
    frame = pd.DataFrame({"date": times, "y": 100 * rush * (1 + 0.05 * noise(len(times)))})
    model = fit(frame[:-10], 6)
    model.predict(frame)
    assert not any("has lately" in text for text in model.progress.warnings)


def shop(days, closed_days, open_again):
    """About 200 a day, but none on the last `closed_days` of each week, and for two weeks near the end."""
    values = (200 + 10 * noise(days + 14 + open_again)) * (
        np.arange(days + 14 + open_again) % 7 < 7 - closed_days
    )
    values[days : days + 14] = 0
    return table(values, start="2024-01-01")


@pytest.mark.parametrize("closed_days", [0, 1, 2])
@pytest.mark.parametrize("open_again", [0, 1, 2])
def test_a_long_closure_in_a_short_history_beside_closed_weekdays(closed_days, open_again):
    frame = shop(98, closed_days, open_again)
    forecast = fit(frame, 7).predict(frame)
    is_open = (forecast["time"].dt.day_of_week < 7 - closed_days) & (open_again > 0)
    assert_allclose(forecast["forecast"], 200 * is_open, atol=35)


def test_unfilled_months_are_named():
    frame = table(np.append(5000 + 100 * noise(31), np.zeros(5)), "MS")
    model = fit(frame, 6)
    assert_allclose(model.predict(frame)["forecast"], [0, 0, 0, 0, 0, 5000], rtol=0.1)
    assert any("only unfilled" in text for text in model.progress.warnings)


@settings(max_examples=20)
@given(seed=st.integers(0, 1000), share=st.sampled_from([0.3, 0.6, 0.8]), dry=st.sampled_from([150, 185]))
def test_a_dry_spell_among_zeros_at_random_is_no_closure(seed, share, dry):
    random = np.random.default_rng(seed)
    values = random.exponential(8, 200) * (random.random(200) > share)
    values[dry : dry + 15] = 0
    model = fit(table(values))
    model.predict(table(values))
    assert not any("closure" in text for text in model.progress.notes + model.progress.warnings)


@pytest.mark.parametrize("holiday", ["2024-02-26", "2024-03-04", "2024-03-06"])
@pytest.mark.parametrize("weeks", [2, 3])
def test_a_holiday_in_a_few_weeks_of_hours_does_not_recur(holiday, weeks):
    frame = office("2024-03-10", 168 * weeks)
    frame.loc[frame["date"].dt.floor("D") == holiday, "y"] = 0
    days = fit(frame, 168).predict(frame)["forecast"].to_numpy().reshape(7, 24).sum(1)
    assert_allclose(days, [275] * 5 + [0] * 2, rtol=0.25, atol=5)


@pytest.mark.parametrize("pretrained", [True, False])
def test_four_weeks_of_hours_give_the_fifth(pretrained):
    frame = office("2024-03-10", 168 * 4)
    forecast = fit(frame, 168, pretrained=pretrained, max_time=0.05).predict(frame)["forecast"]
    assert forecast.sum() == pytest.approx(5 * 275, rel=0.15)
