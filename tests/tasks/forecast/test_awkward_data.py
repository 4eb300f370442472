"""The files that people really have."""

import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gatework
from gatework import Forecaster, InputError
from gatework.tasks.forecast.pretrained import PretrainedNetwork
from tests.tasks.forecast.samples import fit, noise, table, weekly, weekly_model

BAND = ["lower", "forecast", "upper"]


def assert_sound(forecast):
    assert np.isfinite(forecast[BAND]).all(axis=None)
    assert (np.diff(forecast[BAND]) >= 0).all()


@pytest.mark.parametrize(("offset", "slope"), [(0, 1), (1e9, 1), (101, -1)])
def test_a_ramp_goes_on(offset, slope):
    frame = pd.DataFrame({"y": offset + slope * np.arange(1.0, 101)})
    forecast = fit(frame).predict(frame)
    assert list(forecast) == ["time", "target", "forecast", "lower", "upper"]
    assert forecast["time"].tolist() == [101, 102, 103, 104, 105]
    assert (forecast["forecast"] - offset).tolist() == pytest.approx(slope * np.arange(101, 106), abs=0.05)


def test_trading_days_newest_first_get_no_weekend():
    frame = table(50 + noise(200).cumsum(), "B").drop([20, 77, 130])[::-1]
    times = fit(frame, horizon=7).predict(frame)["time"]
    assert times.tolist() == pd.bdate_range(frame["date"].max(), periods=8)[1:].tolist()


def test_month_ends_with_growth_and_a_season():
    months = np.arange(126)
    values = 100 * 1.02**months * (1 + 0.2 * np.sin(2 * np.pi * months / 12))
    frame = table(values * (1 + 0.005 * noise(126)), "ME")
    forecast = fit(frame[:120], horizon=6).predict(frame[:120])
    assert forecast["time"].tolist() == frame["date"][120:].tolist()
    np.testing.assert_allclose(forecast["forecast"], values[120:], rtol=0.02)


@pytest.mark.parametrize("offsets", [True, False])
def test_hours_across_a_change_of_daylight_saving(offsets):
    times = pd.date_range("2021-10-25", periods=200, freq="h", tz="Europe/Paris")
    frame = pd.DataFrame(
        {"time": (times if offsets else times.tz_localize(None)).astype(str), "y": noise(200)}
    )
    model = fit(frame)
    forecast = model.predict(frame)["time"]
    assert forecast[0] == pd.Timestamp(frame["time"].iloc[-1]) + pd.Timedelta(hours=1)
    assert (forecast.diff()[1:] == pd.Timedelta(hours=1)).all()
    assert "hourly" in model.notes_[0]
    assert ("repeated" in " ".join(model.notes_)) != offsets


def test_blanks_a_constant_and_a_counter(tmp_path):
    frame = weekly(300).assign(constant=3, row=range(300)).astype({"y": object})
    for start, blank in enumerate(["", "NA", "None", "?"]):
        frame.loc[10 + 3 * start : 290 : 25, "y"] = blank
    frame.to_csv(tmp_path / "blanks.csv", index=False)
    model = fit(tmp_path / "blanks.csv")
    forecast = model.predict(tmp_path / "blanks.csv")
    assert_sound(forecast)
    assert set(forecast["target"]) == {"y"}
    assert model.backtest_.targets["y"].methods["model"].mae < 1.1
    assert all(word in " ".join(model.notes_) for word in ("missing target", "constant", "row"))


def test_a_code_for_missing_is_pointed_out_and_can_be_named():
    frame = weekly(200)
    frame.loc[15::23, "y"] = -200
    assert any("--missing -200" in warning for warning in fit(frame).progress.warnings)
    assert fit(frame, missing=-200).predict(frame)["forecast"].between(12, 28).all()


def test_series_of_500_30_and_3_rows_and_an_unseen_one():
    shops = {"long": weekly(500), "short": weekly(500, 1)[-30:], "tiny": weekly(500, 2)[-3:]}
    frame = pd.concat([part.assign(shop=name) for name, part in shops.items()])
    model = fit(frame, series="shop")
    unseen = weekly(500, 3).assign(shop="unseen", y=lambda part: 100 * part["y"])
    forecast = model.predict(pd.concat([frame, unseen, weekly(2).assign(shop="new")]))
    assert_sound(forecast)
    assert forecast.groupby("series").size().to_dict() == dict.fromkeys([*shops, "unseen"], 5)
    wave = 20 + 5 * np.sin(2 * np.pi * np.arange(500, 505) / 7)
    np.testing.assert_allclose(forecast.query("series == 'unseen'")["forecast"], 100 * wave, rtol=0.12)
    warnings = " ".join(model.progress.warnings)
    assert "needs 3 values. These have fewer, and get none: 'new y: 2'" in warnings
    assert "'tiny y: 3'" in warnings


def test_doubtful_dates_name_the_option():
    frame = pd.DataFrame({"date": [f"01/{month:02}/2020" for month in range(1, 13)], "y": noise(12)})
    with pytest.raises(InputError, match="dayfirst"):
        fit(frame, horizon=1)
    assert fit(frame, horizon=1, dayfirst=True).predict(frame)["time"][0] == pd.Timestamp("2021-01-01")


def test_a_constant_stays_constant():
    frame = table(np.full(60, 7.25))
    assert fit(frame).predict(frame)[BAND].to_numpy() == pytest.approx(7.25)


def test_sparse_counts_stay_at_or_above_zero():
    frame = table(np.random.default_rng(0).poisson(0.3, 300) * (np.arange(300) % 150 > 70))
    model = fit(frame)
    forecast = model.predict(frame)
    assert_sound(forecast)
    assert forecast["lower"].min() == 0
    assert forecast["upper"].max() < 5
    assert (model.predict(frame.assign(y=frame["y"] - 10))["upper"] < 0).all()


def test_a_known_future_column_moves_the_forecast():
    promotion = (noise(405, 1) > 0.8) * 1.0
    promotion[400:] = [0, 1, 0, 0, 1]
    frame = table(50 + 20 * promotion + noise(405), promotion=promotion)
    frame.loc[400:, "y"] = np.nan
    model = fit(frame, target="y", future="promotion")
    np.testing.assert_allclose(model.predict(frame)["forecast"], 50 + 20 * promotion[400:], atol=1.5)
    with pytest.raises(InputError, match=r"'promotion' is known ahead, but it has 2 rows .* needs 5"):
        model.predict(frame[:402])


def test_a_leading_indicator_is_found():
    lead = noise(503)
    frame = table(3 * lead[:-3] + 0.1 * noise(500, 1), lead=lead[3:], junk=noise(500, 2))
    forecast = fit(frame, horizon=3, target="y").predict(frame)
    np.testing.assert_allclose(forecast["forecast"], 3 * lead[-3:], atol=1.0)


def test_a_column_that_is_not_used_is_not_needed():
    frame = weekly(300).assign(junk=noise(300, 5))
    model = fit(frame, target="y")
    assert "does without" in model.notes_[-1]
    assert model.predict(frame[["date", "y"]]).equals(model.predict(frame))


def test_several_targets_in_several_tables():
    tables = [weekly(150, seed).assign(z=lambda part: 1e6 - 1e3 * part["y"]) for seed in (0, 1)]
    forecast = fit(tables).predict(tables)
    assert forecast.groupby(["series", "target"]).size().tolist() == [5] * 4
    assert forecast.query("target == 'z'")["forecast"].between(0.97e6, 0.99e6).all()


@settings(max_examples=25)
@given(
    values=st.lists(st.floats(-1e30, 1e30) | st.just(np.nan), max_size=70),
    last=st.lists(st.floats(-1e30, 1e30), min_size=3, max_size=3),
)
def test_any_history_gives_an_ordered_finite_forecast(values, last):
    assert_sound(weekly_model().predict(table(values + last)))


@settings(max_examples=12)
@given(
    rows=st.integers(4, 60),
    horizon=st.integers(1, 12),
    gaps=st.sampled_from([0, 0.3, 0.7]),
    seed=st.integers(0, 9),
    pretrained=st.booleans(),
)
def test_any_small_table_is_forecast_or_refused(rows, horizon, gaps, seed, pretrained):
    values = noise(rows, seed)
    values[1:-1][np.random.default_rng(seed).random(rows - 2) < gaps] = np.nan
    try:
        forecast = fit(table(values), horizon, max_time=0.1, pretrained=pretrained).predict(table(values))
    except InputError:
        assert gaps or (rows < 2 * horizon + 10 and not pretrained)
    else:
        assert_sound(forecast)


@pytest.mark.parametrize("values", [[3, 5, 4, 6], np.array([-2.0, 0, np.nan, 1, 1]), [0, 0, 0, 0]])
def test_four_values_get_a_forecast_and_no_backtest(values):
    model = fit(values, horizon=20)
    assert_sound(model.predict(values))
    assert "too few rows for a backtest" in str(model.backtest_)
    assert model.held_out_ is None


def test_another_horizon_than_that_of_training():
    frame, model = weekly(600), weekly_model()
    usual, short, long = (model.predict(frame, horizon=steps) for steps in (None, 3, 40))
    np.testing.assert_allclose(short[BAND], usual[BAND][:3], rtol=1e-6)
    np.testing.assert_allclose(long[BAND][:7], usual[BAND], rtol=1e-6)
    assert long["time"].tolist() == weekly(640)["date"][600:].tolist()
    wave = 20 + 5 * np.sin(2 * np.pi * np.arange(600, 640) / 7)
    np.testing.assert_allclose(long["forecast"], wave, atol=1.5)
    assert (long["upper"] - long["lower"]).between(1.8, 4.5).all()


def test_the_interval_of_a_random_walk_widens_past_the_trained_horizon():
    values = noise(700).cumsum()
    forecast = fit(values, horizon=6, pretrained=False, max_time=0.05).predict(values, horizon=54)
    widths = forecast["upper"] - forecast["lower"]
    assert widths[53] / widths[5] == pytest.approx(3, rel=0.4)


def test_series_of_two_frequencies_keep_their_own_dates():
    frame = pd.concat([table(70 + noise(20), "W").assign(id="weekly"), weekly(60).assign(id="daily")])
    times = fit(frame, horizon=2).predict(frame).groupby("series", sort=False)["time"]
    assert times.diff().dropna().dt.days.tolist() == [7, 1]


def test_a_saved_model_keeps_its_pretrained_weights(tmp_path, monkeypatch):
    model = fit(weekly(40))
    model.save(tmp_path / "model.gw")
    monkeypatch.setattr("gatework.tasks.forecast.fitting.shipped_network", PretrainedNetwork)
    assert not fit(weekly(40)).predict(weekly(40)).equals(model.predict(weekly(40)))
    assert gatework.load(tmp_path / "model.gw").predict(weekly(40)).equals(model.predict(weekly(40)))


def test_going_on_with_a_few_new_rows_forgets_nothing():
    model, frame = copy.deepcopy(weekly_model()), weekly(612)
    before = model.predict(frame)
    model.fit(frame[600:], warm_start=True)
    np.testing.assert_allclose(model.predict(frame)["forecast"], before["forecast"], atol=0.5)
    assert model.evaluate(weekly(640)).forecasts == 28 - 6


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"horizon": 0}, "--horizon"),
        ({"horizon": 2.5}, "whole number"),
        ({"horizon": 10**9}, "2,000"),
        ({"point": "mode"}, "--point"),
        ({"point": "mean", "pretrained": False}, "needs the pretrained"),
        ({"period": 0}, "--period"),
        ({"aggregate": "max"}, "--aggregate"),
        ({"holidays": "Narnia"}, "--holidays"),
        ({"horizon": 40, "pretrained": False}, "Found 60 rows.* needs 90. Use --horizon 25"),
        ({"lookback": 55}, "--lookback"),
        ({"level": 100}, "--level"),
        ({"cell": "transformer"}, "'gru'"),
        ({"device": "abacus"}, "--device"),
        ({"max_time": 0}, "--max-time"),
        ({"seed": -1}, "--seed"),
        ({"target": "sales"}, "sales"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(InputError, match=words):
        Forecaster(**{"horizon": 5} | options).fit(weekly(60))


def test_an_untrained_model_says_so():
    with pytest.raises(InputError, match="Call fit first"):
        Forecaster(5).predict(weekly(60))


def saved(folder, parts):
    paths = [folder / f"sales_{number}.csv" for number in range(len(parts))]
    for path, part in zip(paths, parts, strict=True):
        part.to_csv(path, index=False, date_format="%d/%m/%Y")
    return sorted(paths, key=str)  # as a shell gives them


@pytest.mark.parametrize("days", [1, 5, 20])
def test_consecutive_exports_are_one_series(tmp_path, days):
    whole = weekly(40).round({"y": 3})
    paths = saved(tmp_path, [whole[start : start + days] for start in range(0, 40, days)])
    pd.testing.assert_frame_equal(fit(paths).predict(paths), fit(whole).predict(whole))


@pytest.mark.parametrize("start", ["2020-01-01", "2020-01-20", "2023-01-01"])
def test_files_that_overlap_or_lie_far_apart_are_two_series(tmp_path, start):
    paths = saved(tmp_path, [weekly(40), table(noise(40), start=start)])
    assert fit(paths).predict(paths)["series"].unique().tolist() == ["sales_0", "sales_1"]


def test_recordings_that_are_named_after_their_days_stay_apart(tmp_path):
    paths = [tmp_path / f"run_2024-03-0{day}.csv" for day in (1, 2, 3)]
    for seed, path in enumerate(paths):
        pd.DataFrame({"step": range(30), "y": noise(30, seed)}).to_csv(path, index=False)
    assert fit(paths).predict(paths)["series"].unique().tolist() == [path.stem for path in paths]
