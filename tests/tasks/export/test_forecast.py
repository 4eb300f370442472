from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from gatework.tasks.export.graph import stacked
from tests.tasks.export.samples import HORIZON, Exported, forecaster, shop
from tests.tasks.forecast.samples import fit, noise, office

PATHS = ["forecast", "lower", "upper"]


@cache
def exported(everything):
    return Exported(forecaster(everything, "lstm" if everything else "gru").set_params(level=90))


def inputs_of(file, frames):
    """As the manual says: columns by the metadata's names, and short series padded on the left."""
    columns = {
        "values": [frame[file.about["targets"]].to_numpy()[:-HORIZON] for frame in frames],
        "past": [frame[file.about["past"]].to_numpy()[:-HORIZON] for frame in frames],
        "future": [frame[file.about["future"]].to_numpy() for frame in frames],
        "times": [frame["date"].to_numpy("datetime64[s]").astype(float) for frame in frames],
    }
    return {name: stacked(columns[name], np.nan, left=True) for name in file.report.inputs}


def assert_same(file, frames, **tolerance):
    found = file(**inputs_of(file, frames))
    for row, frame in enumerate(frames):
        expected = file.model.predict(frame)
        for path in PATHS:
            np.testing.assert_allclose(found[path][row].T.ravel(), expected[path], **tolerance)


@pytest.mark.parametrize("everything", [True, False])
@settings(max_examples=6)
@given(sizes=st.lists(st.integers(6, 120), min_size=1, max_size=3), gaps=st.sampled_from([0, 0.1, 0.6]))
def test_the_forecast_and_band_of_series_of_any_length_with_gaps(everything, sizes, gaps):
    frames, random = [shop(size, seed) for seed, size in enumerate(sizes)], np.random.default_rng(sizes)
    for frame in frames:
        for column in ("y", "rain", "visits", "price"):
            missing = random.random(len(frame)) < gaps
            missing[-HORIZON - 3 :], missing[0] = False, missing[0] and column != "y"
            frame.loc[missing, column] = np.nan
    assert_same(exported(everything), frames, rtol=1e-3, atol=1e-3)


def test_only_what_the_model_reads_is_asked_for():
    assert [*exported(True).report.inputs] == ["values", "times", "past", "future"]
    assert [*exported(False).report.inputs] == ["values", "future"]
    assert [exported(False).about[name] for name in ("level", "lookback", "frequency")] == [90, 8, "daily"]


def test_a_pretrained_forecaster_with_each_series_own_peak_and_an_outlier():
    times = pd.date_range("2020-01-01", periods=38, freq="MS")
    values = (100 + noise(3 * 38).reshape(3, 38)) * np.where(times.month == 1, [[3], [2], [2.5]], 1)
    values[0, 30] = 5000
    frame = pd.DataFrame({"shop": np.repeat([*"abc"], 38), "date": np.tile(times, 3), "y": values.ravel()})
    known = frame[frame["date"] < times[-3]]
    file = Exported(fit(known[known["shop"] != "c"], 3, point="mean"))
    assert file.about["series"] == ["a", "b"]
    seconds = np.tile(times.to_numpy("datetime64[s]").astype(float), (3, 1))
    found = file(values=values[:, :-3, None], times=seconds, series=np.array([0, 1, -1]))
    for path in PATHS:
        np.testing.assert_allclose(found[path].ravel(), file.model.predict(known)[path], rtol=1e-4)
    np.testing.assert_allclose(found["forecast"][:2, 1, 0], [300, 200], rtol=0.05)


def test_a_later_change_of_level_a_collapse_and_a_closure_as_in_predict():
    values = 100 + 3 * noise(528)
    file = Exported(fit(values[:500], 3, max_time=0.05))
    assert file.model.model_.uses_fitted
    values[500:] *= 2
    found = file(values=values[None, :, None])["forecast"].ravel()
    np.testing.assert_allclose(found, file.model.predict(values)["forecast"], rtol=1e-4)
    np.testing.assert_allclose(found, 200, rtol=0.08)
    for ending, level in (([60, 30, 8], 8), ([0, 0, 0], 0)):
        history = np.append(values[:500], ending)
        found, expected = file(values=history[None, :, None]), file.model.predict(history)
        for path in PATHS:
            np.testing.assert_allclose(found[path].ravel(), expected[path], rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(found["forecast"], level, rtol=0.25)


def test_a_stretch_of_dates_a_closed_day_and_bulk_orders_as_in_predict():
    days = pd.date_range("2021-01-01", "2023-12-13")
    values = (100 + 3 * noise(len(days)) + 400 * (noise(len(days), 1) > 1.8)) * np.where(
        days.month == 12, 2, 1
    )
    values *= (days.month != 12) | (days.day != 12)
    values[-13:] *= 1.5  # this December is busier
    frame = pd.DataFrame({"date": days, "y": values})[:-3]
    file = Exported(fit(frame, 3, point="mean", max_time=0.05))
    seconds = days.to_numpy("datetime64[s]").astype(float)[None]
    found = file(values=values[None, :-3, None], times=seconds)["forecast"].ravel()
    np.testing.assert_allclose(found, file.model.predict(frame)["forecast"], rtol=1e-4)
    np.testing.assert_allclose(found, [342, 0, 342], rtol=0.3)


def test_an_office_with_a_holiday_and_a_shutdown_as_in_predict():
    values = office("2024-03-10", 168 * 3)["y"].to_numpy(float)
    file = Exported(fit(values, 24, period=[24, 168]))
    holiday, shutdown = values.copy(), values.copy()
    holiday[-168:-144], shutdown[168:336] = 0, 0
    found = file(values=np.stack([holiday, shutdown])[..., None])["forecast"][..., 0]
    for row, history in zip(found, (holiday, shutdown), strict=True):
        np.testing.assert_allclose(row, file.model.predict(history)["forecast"], atol=1e-2)
        assert row.sum() == pytest.approx(275, rel=0.25)


@pytest.mark.parametrize("level", [0, 1e9, 1e-30])
def test_flat_series_and_small_steps_on_a_large_level_survive(level):
    frame = shop(40)
    frame.loc[:39, "y"], frame.loc[:39, "rain"] = level + np.arange(40) * min(level, 1), level
    assert_same(exported(False), [frame], rtol=1e-12, atol=1e-4 * min(level or 1e-90, 1))


def test_what_the_model_would_refuse_is_nan_and_spoils_no_other_series():
    file, frames = exported(True), [shop(30, seed) for seed in range(4)]
    frames[0]["y"] = np.nan
    frames[1].loc[2:, "rain"] = np.nan
    frames[2].loc[34, "price"] = np.nan
    found = file(**inputs_of(file, frames))["forecast"]
    assert np.isnan(found[:, 0]).tolist() == [[True, False], [False, True], [True, True], [False, False]]
    np.testing.assert_allclose(found[3], file(**inputs_of(file, frames[3:]))["forecast"][0], rtol=1e-5)


@pytest.mark.parametrize("name", ["times", "past", "future"])
def test_an_input_of_the_wrong_length_fails(name):
    file = exported(True)
    inputs = inputs_of(file, [shop(30), shop(30)])
    with pytest.raises((Fail, InvalidArgument, RuntimeException)):
        file(**inputs | {name: inputs[name][:, :-HORIZON]})
