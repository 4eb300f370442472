"""Nothing leaks into a score, and no skill is claimed that is not there."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gatework
from gatework import Forecaster, InputError
from gatework.data.series import read_series
from gatework.tasks.forecast.data.splits import Splits
from gatework.tasks.forecast.model.naive import Naive
from gatework.tasks.forecast.scoring.scores import Backtest, Comparison
from tests.support.tasks import GOLDEN, Recorder
from tests.tasks.forecast.samples import fit, noise, office, table, weekly, weekly_model

BAND = ["forecast", "lower", "upper"]


def test_held_out_rows_change_nothing_before_them():
    frame = weekly(300).assign(other=noise(300, 1))
    cut = Splits.of(read_series(frame), 5).validation[0]
    frame.loc[cut - 4 : cut - 1, ["y", "other"]] = np.nan
    changed = frame.copy()
    changed.loc[cut:, ["y", "other"]] *= 1000
    first, second = (fit(data, target="y") for data in (frame, changed))
    assert first.backtest_table_["time"][0] == frame["date"][cut]
    assert first.backtest_table_[BAND][:5].equals(second.backtest_table_[BAND][:5])
    assert first.model_.design.fitted == second.model_.design.fitted
    assert first.history_ == second.history_


def test_one_date_cuts_every_series():
    parts = [
        weekly(300)[start:stop].assign(shop=f"s{start}") for start, stop in ((0, 300), (90, 300), (1, 280))
    ]
    data = read_series(pd.concat(parts))
    cuts = {s.times[stop] for s, stop in zip(data.series, Splits.of(data, 5).validation, strict=True)}
    assert len(cuts) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_random_walk_gets_no_claim_of_skill(seed):
    with pytest.warns(UserWarning, match="than repeating the last value"):
        model = Forecaster(5).fit(table(100 * np.exp(0.01 * noise(900, seed).cumsum()), "B"))
    assert not model.backtest_.against_naive.better
    assert abs(model.backtest_.against_naive.gain) < 0.1
    assert "last_value" in model.backtest_.targets["y"].methods


def test_a_backtest_shorter_than_the_horizon_says_so():
    assert "check only 21 of the 30 steps" in str(fit(weekly(70), horizon=30).backtest_)


def test_known_noise_is_covered_as_the_level_says():
    model = weekly_model()
    assert model.backtest_.against_naive.better
    assert 0.7 <= model.backtest_.coverage <= 0.9
    rows = {level: model.roll(weekly(3000), level=level) for level in (50, 80, 95)}
    for level, part in rows.items():
        assert part["actual"].between(part["lower"], part["upper"]).mean() == pytest.approx(
            level / 100, abs=0.06
        )
    nested = (
        [rows[n]["lower"] for n in (95, 80, 50)] + [rows[80]["forecast"]] + [rows[n]["upper"] for n in rows]
    )
    assert (np.diff(nested, axis=0) > 0).all()


def test_the_network_learns_what_no_linear_model_can():
    values = [0.3]
    for _ in range(1500):
        values.append(3.9 * values[-1] * (1 - values[-1]))  # the logistic map
    model = fit(table(values), horizon=1, lookback=4)
    assert model.backtest_.against_linear.gain > 0.3
    assert "The LSTM helps" in str(model.backtest_)


def test_the_final_model_learns_from_the_newest_rows():
    """Only in the rows that the backtest holds out does the series keep turning round."""
    values = np.concatenate([noise(350), 5 * (-1.0) ** np.arange(50)])
    model = fit(table(values), horizon=2, lookback=8, pretrained=False)
    assert model.predict(table(values))["forecast"].tolist() == pytest.approx([5, -5], abs=2.5)


def test_rolling_forecasts_equal_forecasts_from_cut_data():
    frame, model = weekly(640), weekly_model()
    rolled = model.roll(frame, every=14)
    cut = pd.concat([model.predict(frame[:stop]) for stop in (600, 614, 628)])
    assert rolled["time"].tolist() == cut["time"].tolist()
    np.testing.assert_allclose(rolled[BAND], cut[BAND], rtol=1e-5)


def test_scores_are_those_of_the_rolling_forecasts():
    frame, model = weekly(700), weekly_model()
    rows, scores = model.roll(frame), model.evaluate(frame).targets["y"].methods
    assert scores["model"].mae == pytest.approx((rows["forecast"] - rows["actual"]).abs().mean())
    assert scores["linear"].rmse == pytest.approx(((rows["linear"] - rows["actual"]) ** 2).mean() ** 0.5)
    for method, lag in (("last_value", rows["step"]), ("seasonal_naive", 7)):
        earlier = frame.set_index("date")["y"][rows["time"] - pd.to_timedelta(lag, "D")].to_numpy()
        assert scores[method].mae == pytest.approx((earlier - rows["actual"]).abs().mean())


def test_training_rows_are_recognised_by_series_and_time():
    model, frame = weekly_model(), weekly(700)
    assert model.evaluate(frame[:600]) is model.backtest_
    assert model.evaluate(frame[100:400]) is model.backtest_
    assert model.evaluate(frame[200:].round({"y": 1})).forecasts == 100 - 6
    another_year = frame[:600].assign(date=frame["date"] + pd.Timedelta(weeks=500))
    assert model.evaluate(another_year).forecasts == 600 - model.model_.fitted_lookback - 6
    assert model.evaluate(weekly(600, seed=1)).forecasts == 600 - model.model_.fitted_lookback - 6
    with pytest.raises(InputError, match="not trained on"):
        model.roll(frame[:600])


@pytest.mark.parametrize(
    ("gain", "steady", "words"),
    [
        (0.2, True, "beats repeating the last value, with 20.0% less error"),
        (0.2, False, "no better .* may be chance"),
        (0.2, None, "too few rows"),
        (-1.2, None, "the last value did better.* 2.2 times the error. But these rows are too few"),
        (0.002, True, "no better"),
        (-2.0, True, "worse .* 3.0 times the error. Do not rely"),
        (-4e7, True, "worse .* over 100 times the error. Do not rely"),
    ],
)
def test_verdicts(gain, steady, words):
    versus = Comparison("last_value", gain, steady)
    assert re.search(words, Backtest("lstm", 1, 9, None, 0.8, 0.8, versus, versus, {}, {}).verdict)


def test_a_run_without_time_does_not_blame_the_network():
    findings = str(fit(weekly(400), max_time=1e-6).backtest_)
    assert "Time ran out" in findings
    assert "adds nothing" not in findings


def test_a_naive_forecast_that_does_much_better_is_delivered():
    """Noise that repeats exactly, with a longer period than the fitted model may read."""
    values = np.tile(noise(30), 20)
    model = fit(values, period=30, lookback=4, pretrained=False, max_time=0.05)
    assert "Repeating the last 30 steps did much better, so that forecast is delivered" in str(
        model.backtest_
    )
    assert model.predict(values)["forecast"].tolist() == pytest.approx(values[:5])


def test_the_backtest_of_one_target_and_series(tmp_path):
    steps = np.arange(40)
    arrays = {
        name: np.column_stack([noise(40, seed), 100 * noise(40, 9) + steps]) for seed, name in enumerate("ab")
    }
    model = fit(arrays, horizon=1)
    rows = model.backtest_table_.query("series == 'b' and target == 'column 2'")
    own = model.backtest_of("column 2", "b")
    assert own.error_by_step["model"] == [pytest.approx((rows["forecast"] - rows["actual"]).abs().mean())]
    model.save(tmp_path / "model.gw")
    loaded = gatework.load(tmp_path / "model.gw")
    assert loaded.backtest_of("column 2").targets == {"column 2": model.backtest_.targets["column 2"]}
    assert loaded.backtest_of("column 2", "b") is None


def test_a_few_unlucky_rows_do_not_displace_the_pretrained_network():
    models = [fit(100 + noise(12 + seed, seed).cumsum(), horizon=3) for seed in range(20)]
    assert sum(bool(model.backtest_.delivered) for model in models) <= 1


def test_a_turning_point_in_a_brief_backtest_does_not_displace_it_either():
    """Steady growth stops just where the backtest begins, so the last value wins there."""
    for seed in range(5):
        values = 100 + np.minimum(np.arange(98), 69) + 2.7 * noise(98, seed)
        backtest = fit(values, horizon=18, period=1).backtest_
        assert backtest.against_naive.gain < -1  # over twice the error
        assert not backtest.delivered


def test_rows_without_times_are_recognised_only_where_that_is_sure():
    values = 20 + noise(100)
    model = fit(values[:60], horizon=1)
    assert model.evaluate(values.astype(np.float32)).forecasts == 40
    assert model.evaluate(values[10:50]).forecasts == 32
    assert "cannot be told" in model.progress.warnings[-1]


def test_a_model_of_format_1_knows_its_training_rows():
    model = gatework.load(GOLDEN / "forecast.gw")
    model.progress = Recorder()
    model.evaluate(GOLDEN / "forecast-input.csv")
    assert re.search("(was|were) trained on", " ".join(model.progress.notes + model.progress.warnings))
    assert "older model" not in " ".join(model.progress.warnings)


@pytest.mark.parametrize("hours", [144, 168])
@pytest.mark.parametrize("seed", range(3))
def test_a_backtest_within_a_closed_weekend_does_not_close_monday(hours, seed):
    frame = office("2024-03-10", hours, seed)
    model = fit(frame, 24)
    assert "repeating the last value" not in model.backtest_.delivered.values()
    assert hours < 168 or model.predict(frame)["forecast"][8:19].mean() > 15


def test_four_quiet_days_do_not_displace_the_week():
    frame = table([50, 52, 51, 25, 18, 60, 60.1, 60, 60.2, 60.1])
    assert not fit(frame, 7).backtest_.delivered


def test_a_naive_forecast_is_its_own_mean():
    frame = table(np.tile([0, 0, 9, 40, 3, 0, 25], 20))
    model = fit(frame, 7, point="mean")
    design = model.model_.design
    model.model_.design = replace(design, mix=replace(design.mix, naive=(Naive(7),)))
    assert model.predict(frame)["forecast"].tolist() == [0, 0, 9, 40, 3, 0, 25]
