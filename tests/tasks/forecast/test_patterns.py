"""Peaks, holidays, outliers, clock changes, closures and bounds, each through `Forecaster`."""

import holidays
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gatework
from gatework.tasks.forecast.adjustments.event_search import find_stretches
from tests.support.tasks import Recorder
from tests.tasks.forecast.samples import fit, noise, office, table, weekly_model

BAND = ["forecast", "lower", "upper"]
QUICK = {"max_time": 0.05}  # what is tested here owes nothing to the trained network


def level(times, seed=0, size=100.0):
    return size * (1 + 0.03 * noise(len(times), seed))


def forecast_error(times, values, horizon, **options):
    """The greatest relative error over the last `horizon` values; and the model."""
    frame = pd.DataFrame({"date": times, "y": values})
    model = fit(frame[:-horizon], horizon, **QUICK, **options)
    forecast = model.predict(frame[:-horizon])
    assert forecast["time"].tolist() == list(times[-horizon:])
    return np.abs(forecast["forecast"].to_numpy() / np.asarray(values)[-horizon:] - 1).max(), model


@pytest.mark.parametrize(("start", "months"), [("2020-03-01", 29), ("2020-01-01", 43), ("2018-07-01", 49)])
def test_a_peak_in_one_month_of_the_year(start, months):
    times = pd.date_range(start, periods=months, freq="MS")
    assert forecast_error(times, level(times) * np.where(times.month == 7, 2.5, 1), 3)[0] < 0.15


def test_a_week_that_holds_a_date():
    times = pd.date_range("2018-06-03", "2021-01-10", freq="W")
    christmas = (times.month == 12) & (times.day > 18) & (times.day <= 25)
    assert forecast_error(times, level(times) * np.where(christmas, 1.8, 1), 8)[0] < 0.15


DAYS = pd.date_range("2019-09-01", "2021-12-05")
RULES = {
    "24 November": (DAYS.month == 11) & (DAYS.day == 24),
    "the last day of each month": DAYS.is_month_end,
    "day 28 of each month or the previous working day": DAYS.isin(
        [pd.offsets.BDay().rollback(day) for day in DAYS[DAYS.day == 28]]
    ),
    "Friday from": (DAYS.month == 11) & (DAYS.day_of_week == 4) & (DAYS.day >= 23) & (DAYS.day <= 29),
}


@pytest.mark.parametrize("name", RULES)
def test_days_that_recur(name):
    values = level(DAYS) * np.where(DAYS.day_of_week == 6, 0.7, 1) * np.where(RULES[name], 3, 1)
    error, model = forecast_error(DAYS, values, 14)
    assert error < 0.15
    assert name in " ".join(model.notes_)


@pytest.mark.parametrize("frequency", ["D", "W-MON"])
@pytest.mark.parametrize("end", ["2022-12-31", "2023-11-19"])
def test_a_busy_month_in_noisy_counts(frequency, end):
    days = pd.date_range("2021-01-04", "2024-01-07")
    rate = pd.Series(np.where(days.month == 12, 15.0, 6.0), days)
    counts = rate.transform(np.random.default_rng(0).poisson)
    rate, counts = (each.resample(frequency, label="left", closed="left").sum() for each in (rate, counts))
    history = pd.DataFrame({"date": counts[:end].index, "y": counts[:end].to_numpy()})
    model = fit(history, 7, point="mean", **QUICK)
    forecast = model.predict(history, horizon=len(counts) - len(history)).set_index("time")["forecast"]
    for month in "2023-11", "2023-12":
        assert_allclose(forecast.loc[month].sum(), rate[forecast.loc[month].index].sum(), rtol=0.2)
    assert [event.rule for event in model.model_.events] == ["dates"]


@pytest.mark.parametrize("seed", range(3))
def test_a_short_stretch_counts_once_beside_a_greater_day(seed):
    days = pd.date_range("2021-01-01", "2023-08-31")
    factor = np.select(
        [(days.month == 8) & (days.day <= 12), (days.month == 11) & (days.day == 11)], [1.6, 9], 1
    )
    frame = table(factor * (100 + 12 * noise(len(days), seed)), start=days[0])[:-35]
    assert_allclose(fit(frame, 35, **QUICK).predict(frame)["forecast"], 100 * factor[-35:], rtol=0.2)


def test_a_closed_day_within_a_busy_stretch_that_spans_the_new_year(tmp_path):
    days = pd.date_range("2020-06-01", "2023-01-15")
    busy = ((days.month == 12) & (days.day >= 10)) | ((days.month == 1) & (days.day <= 8))
    values = level(days) * np.where(busy, 2, 1) * ~((days.month == 12) & (days.day == 25))
    history = pd.DataFrame({"date": days, "y": values})[:-45]
    fit(history, 45, **QUICK).save(tmp_path / "model.gw")
    model = gatework.load(tmp_path / "model.gw")
    assert_allclose(model.predict(history)["forecast"], values[-45:], rtol=0.12)
    assert {*map(str, model.model_.events)} == {"25 December", "10 December to 8 January"}


@pytest.mark.parametrize(("usual", "now"), [(0, 1), (0.1, 1), (1.5, 2.5), (1.5, 1)])
def test_a_stretch_that_goes_otherwise_this_year_leaves_the_level_alone(usual, now):
    days = pd.date_range("2021-01-01", "2024-09-04")
    factor = np.where((days.month == 8) & (days.day <= 21), np.where(days.year < 2024, usual, now), 1)
    history = table(level(days) * factor, start=days[0])[:-21]  # up to 14 August
    forecast = fit(history, 21, **QUICK).predict(history)["forecast"]
    assert_allclose(forecast[:7], 100 * now, rtol=0.22)
    assert_allclose(forecast[7:], 100, rtol=0.06)


@pytest.mark.parametrize(
    ("months", "quiet", "end", "frequency"),
    [
        ([5, 6, 7, 8, 9], 0, "2024-04-14", "D"),
        ([12], 0, "2023-11-12", "D"),
        ([5, 6, 7, 8, 9], 0.1, "2024-04-14", "W"),
    ],
)
def test_a_seasonal_business_reopens(months, quiet, end, frequency):
    days = pd.date_range("2021-01-04", pd.Timestamp(end) + pd.Timedelta(days=42))
    rate = pd.Series(np.where(days.month.isin(months), 100, 100 * quiet), days)
    sales = rate.transform(np.random.default_rng(0).poisson)
    rate, sales = (
        each.resample(frequency, label="left", closed="left").sum()[1:-1] for each in (rate, sales)
    )
    history = pd.DataFrame({"date": sales[:end].index, "y": sales[:end].to_numpy()})
    forecast = fit(history, len(rate) - len(history), **QUICK).predict(history)["forecast"]
    assert_allclose(forecast, rate[len(history) :], rtol=0.3)
    assert_allclose(forecast.sum(), rate[len(history) :].sum(), rtol=0.2)


@pytest.mark.parametrize(
    "kind", ["smooth season", "dry summers", "random walk", "growth", "spikes", "one busy month"]
)
def test_what_is_no_stretch_of_dates(kind):
    steps = np.arange(1500)
    factor = {
        "smooth season": 1 + 0.5 * np.sin(steps / 58.1),
        "dry summers": (noise(1500, 1) > 0.8 - np.sin(steps / 58.1)) * np.exp(noise(1500, 2)),
        "random walk": np.exp(0.02 * noise(1500, 1).cumsum()),
        "growth": np.exp(steps / 500),
        "spikes": 1 + 15 * (noise(1500, 1) > 2),
        "one busy month": 1 + 2 * (steps // 30 == 20),
    }[kind]
    series = [(18_000 + steps, level(steps) * factor)]
    assert not find_stretches(series, weekly_model().schema_.frequency, relative=True)


def test_a_peak_survives_its_own_unfinished_month():
    times = pd.date_range("2021-01-01", periods=36, freq="MS")
    values = level(times) * np.where(times.month == 12, 3, 1)
    values[-1] = 110
    frame = pd.DataFrame({"date": times, "y": values})
    model = fit(frame, 12)
    assert_allclose(model.predict(frame)["forecast"], [100] * 11 + [300], rtol=0.1)
    assert "2023-12-01, may be unfinished" in model.progress.warnings[-1]


def test_each_series_has_its_own_peak_and_a_saved_model_keeps_them(tmp_path):
    times = pd.date_range("2020-01-01", periods=33, freq="MS")
    peaks = {"toys": 3.0, "bread": 1.0, "ice": 0.4}
    frame = pd.concat(
        pd.DataFrame(
            {"shop": name, "date": times, "y": level(times, seed) * np.where(times.month == 12, peak, 1)}
        )
        for seed, (name, peak) in enumerate(peaks.items())
    )
    fit(frame, 3).save(tmp_path / "model.gw")
    december = gatework.load(tmp_path / "model.gw").predict(frame)[2::3]
    assert_allclose(december["forecast"], [100 * peak for peak in peaks.values()], rtol=0.12)


@pytest.mark.parametrize("seed", range(3))
def test_noise_has_no_events(seed):
    random = np.random.default_rng(seed)
    frame = table(
        20 + random.standard_t(5, 1100), rain=random.exponential(3, 1100) * (random.random(1100) < 0.4)
    )
    assert not fit(frame, **QUICK).model_.events


def lunar_new_year(times):
    """Days from the nearest one."""
    calendar = holidays.country_holidays("CN", years=range(2010, 2026), language="en_US")
    firsts = pd.Series(pd.to_datetime(calendar.get_named("Chinese New Year (Spring Festival)", "exact")))
    firsts = firsts.groupby(firsts.dt.year).min().to_numpy()
    distances = (times.to_numpy()[:, None] - firsts) / np.timedelta64(1, "D")
    return distances[np.arange(len(times)), np.abs(distances).argmin(1)]


def test_a_moving_feast_and_the_rush_before_it():
    times = pd.date_range("2020-06-01", "2024-02-22")
    since = lunar_new_year(times)
    values = level(times) * np.select(
        [(since >= 0) & (since < 7), (since >= -3) & (since < 0)], [0.3, 1.6], 1
    )
    assert forecast_error(times, values, 21, holidays="China")[0] < 0.2


def test_a_moving_feast_in_monthly_totals():
    days = pd.date_range("2015-01-01", "2023-03-31")
    since = lunar_new_year(days)
    months = pd.Series(level(days) * np.where((since >= 0) & (since < 7), 0.1, 1), days).resample("MS").sum()
    assert forecast_error(months.index, months.to_numpy(), 3, holidays="CN")[0] < 0.06


def test_a_share_forecast_skips_closed_days():
    closed = list(holidays.financial_holidays("SSE", years=[2023, 2024]))
    days = pd.bdate_range("2023-06-01", "2024-02-23", freq="C", holidays=closed)
    assert forecast_error(days, 100 + 0.1 * noise(len(days)).cumsum(), 8, holidays="SSE")[0] < 0.02


@pytest.fixture(scope="module")
def hourly():
    frame = table(1000 + 400 * np.sin(np.arange(500) * np.pi / 12) + 15 * noise(500), "h")
    return frame, fit(frame, 24, **QUICK)


@pytest.mark.parametrize(
    ("rows", "factor"), [([470], 10), ([499], 10), ([498, 499], 3), ([480, 481, 482], 0), ([450, 490], 100)]
)
def test_outliers_hardly_move_a_forecast_and_are_named(hourly, rows, factor):
    frame, model = hourly
    spoiled = frame.copy()
    spoiled.loc[rows, "y"] *= factor
    assert_allclose(model.predict(spoiled)[BAND], model.predict(frame)[BAND], atol=25)
    assert (
        f"{spoiled['y'][rows[-1]]:.12g} in 'y' at {frame['date'][rows[-1]]:%Y-%m-%d}"
        in model.progress.warnings[-1]
    )


def test_a_lasting_change_of_level_is_followed(hourly):
    frame, model = hourly
    moved = frame.assign(y=frame["y"] + 2000 * (frame.index >= 420))
    assert (model.predict(moved)["forecast"] - model.predict(frame)["forecast"]).mean() == pytest.approx(
        2000, rel=0.2
    )


def test_one_closed_day_in_a_growing_series():
    days = pd.date_range("2022-01-01", periods=420)
    values = level(days) * 1.004 ** np.arange(420) * np.where(days.day_of_week > 4, 1.5, 1)
    values[403] = 0
    assert forecast_error(days, values, 14)[0] < 0.15


def test_a_closed_day_of_hours(hourly):
    frame, model = hourly
    closed = frame.assign(y=frame["y"].mask(frame.index.isin(range(456, 480)), 0))
    assert_allclose(model.predict(closed)[BAND], model.predict(frame)[BAND], atol=40)


def test_small_counts_reach_zero_by_chance():
    frame = table(np.random.default_rng(0).poisson(3, 200), "W")
    model = fit(frame)
    model.predict(frame)
    assert "outlier" not in " ".join(model.progress.warnings + model.progress.notes)


def test_a_jump_in_a_price_is_no_outlier():
    prices = 100 * np.exp(0.01 * noise(200).cumsum())
    prices[-1] *= 0.8
    frame = table(prices, "B")
    model = fit(frame)
    assert model.predict(frame)["lower"][0] < prices[-1]
    assert "outlier" not in " ".join(model.progress.warnings)


@pytest.mark.parametrize(("step", "done"), [("MS", 0.1), ("MS", 0.6), ("W", 0.4)])
def test_an_unfinished_last_period(step, done):
    frame = table(level(range(50)) + np.arange(50), step)
    frame.loc[49, "y"] *= done
    model = fit(frame, 3)
    assert_allclose(model.predict(frame)["forecast"], 151, rtol=0.07)
    assert f"{frame['date'][49]:%Y-%m-%d}, may be unfinished" in model.progress.warnings[-1]


@pytest.mark.parametrize(
    ("end", "as_text"),
    [("2024-10-29", True), ("2024-04-02", True), ("2024-03-31 20:00", False), ("2024-10-27 20:00", False)],
)
def test_the_days_shape_follows_local_time(end, as_text):
    times = pd.date_range(end=end, periods=320, freq="h", tz="Europe/Berlin")
    shape = np.where((times.hour >= 8) & (times.hour < 17), 2, 1)
    values = level(times) * shape
    frame = pd.DataFrame({"date": times.astype(str) if as_text else times, "y": values})[:-24]
    forecast = fit(frame, 24).predict(frame)
    assert forecast["time"].tolist() == list(times[-24:])
    assert_allclose(forecast["forecast"], 100 * shape[-24:], rtol=0.08)


@pytest.mark.parametrize("rows", [120, 420])
def test_closed_days_and_a_price_far_outside_its_history(rows):
    is_open, price = (noise(rows, 1) > -1.2) * 1, 10 + noise(rows, 2).round(1)
    is_open[0], is_open[-5:] = 0, [1, 0, 1, 1, 0]
    sales = level(range(rows)) * is_open * np.exp(-0.1 * (price - 10))
    frame = table(np.where(np.arange(rows) < rows - 5, sales, np.nan), open=is_open, price=price)
    model = fit(frame, target="y", future=["open", "price"], **QUICK)
    forecast = model.predict(frame)
    assert_allclose(forecast["forecast"], sales[-5:], rtol=0.12)
    assert (forecast[BAND].iloc[[1, 4]] == 0).all(axis=None)
    assert "--missing" not in " ".join(model.progress.warnings)
    frame.loc[rows - 2, "price"] = 1000
    assert 30 < model.predict(frame)["forecast"][3] < 90
    assert "'price' is 1000" in model.progress.warnings[-1]


@pytest.mark.parametrize("kind", ["name", "sign", "values", "fraction"])
def test_a_percentage_stays_within_100(kind):
    values = (
        100
        - np.random.default_rng(0).exponential(3, 90)
        - np.linspace(15 if kind in ("name", "sign") else 0, 0, 90)
    )
    written = {"sign": [f"{value:.1f}%" for value in values], "fraction": values / 100}.get(kind, values)
    frame = table(written).rename(columns={"y": "uptime_pct" if kind == "name" else "y"})
    assert fit(frame, 30, level=99).predict(frame)["upper"].max() == (1 if kind == "fraction" else 100)


def test_a_running_total_never_falls():
    frame = table(np.random.default_rng(0).poisson(np.linspace(9, 0.2, 120)).cumsum())
    forecast = fit(frame, 14).predict(frame)[BAND]
    assert (np.diff(forecast, axis=0, prepend=frame["y"].iloc[-1]) >= 0).all()


@pytest.mark.parametrize("rate", [0.05, 0.3])
def test_the_mean_of_sparse_sales_adds_up(rate):
    random = np.random.default_rng(0)
    sales = {name: (random.random(300) < rate) * (1 + random.poisson(2, 300)) for name in "abcdef"}
    model = fit(sales, 28, **QUICK)
    assert "--point mean" in " ".join(model.progress.warnings)
    assert model.predict(sales, point="mean")["forecast"].mean() == pytest.approx(3 * rate, rel=0.2)


@pytest.mark.parametrize(("frequency", "name"), [("B", "y"), ("D", "Close")])
def test_a_jump_of_a_price_is_followed_at_once(frequency, name):
    prices = table(50 * np.exp(0.012 * noise(250).cumsum()), frequency).rename(columns={"y": name})
    model = fit(prices)

    def after(factor, days):
        moved = prices.copy()
        moved.loc[250 - days :, name] *= factor
        return model.predict(moved), moved[name].iloc[-1]

    for factor, days in [(0.7, 1), (0.5, 1), (0.2, 1), (1.5, 1), (0.2, 2), (0.5, 5)]:
        forecast, last = after(factor, days)
        assert_allclose(forecast["forecast"], last, rtol=0.01)
        assert ((forecast["lower"] < last) & (forecast["upper"] > last)).all()
    assert not model.progress.warnings
    for slip in (0.1, 100):  # of the decimal mark
        assert_allclose(after(slip, 1)[0]["forecast"], prices[name].iloc[-2], rtol=0.1)
    assert sum("Set aside 1 outlier" in text for text in model.progress.warnings) == 2


@pytest.mark.parametrize(
    ("frequency", "steps", "spacing", "value"),
    [("D", 290, 10, 300), ("D", 290, 10, 0), ("D", 590, 14, 0), ("D", 590, 28, 300), ("h", 280, 17, 400)],
)
def test_a_rota_is_a_season_and_not_a_row_of_outliers(frequency, steps, spacing, value):
    times = pd.date_range("2021-01-04", periods=steps + 3, freq=frequency)
    values = np.where((np.arange(steps + 3) - steps - 1) % spacing, level(times), value)
    frame = pd.DataFrame({"date": times, "y": values})[:-3]
    model = fit(frame, 3, **QUICK)
    assert spacing in model.model_.design.periods
    assert "--missing" not in " ".join(model.progress.warnings)
    assert_allclose(model.predict(frame)["forecast"], [100, value, 100], atol=15)


@pytest.mark.parametrize("kind", ["month start", "first Monday", "Monday", "at random"])
def test_peaks_of_the_calendar_or_of_chance_are_no_rota(kind):
    times = pd.date_range("2021-01-04", periods=290)
    peaks = {
        "month start": times.day == 1,
        "first Monday": (times.day <= 7) & (times.day_of_week == 0),
        "Monday": times.day_of_week == 0,
        "at random": noise(290, 1) > 1.6,
    }[kind]
    assert fit(table(level(times) + 200 * peaks, start=times[0]), 3).model_.design.periods == (7, 365)


@pytest.mark.parametrize(
    ("rows", "value"), [(slice(5, None, 10), 999), (slice(40, 60), 0), (noise(200, 1) > 1.6, 300)]
)
def test_a_usual_code_an_outage_and_values_at_random_may_mean_missing(rows, value):
    values = level(range(200))
    values[rows] = value
    assert f"--missing {value}" in " ".join(fit(table(values), 3).progress.warnings)


@pytest.mark.parametrize("pretrained", [True, False])
def test_a_fitted_model_follows_later_changes_of_level(pretrained, tmp_path):
    pattern = np.where(np.arange(563) % 7 > 4, 130, 100)
    steady = pattern + 3 * noise(563)
    fit(table(steady[:500]), 3, pretrained=pretrained, **QUICK).save(tmp_path / "model.gw")
    model = gatework.load(tmp_path / "model.gw")
    model.progress = Recorder()
    assert model.model_.uses_fitted
    for change, since, until in [
        (100, 3, 0),
        (100, 8, 0),
        (100, 28, 0),
        (-60, 14, 0),
        (20, 14, 0),
        (100, 30, 10),
    ]:
        slack = 0.2 if since < 7 else 0.07  # part of a week leaves open whether the season grew too
        values = steady[:560].copy()
        values[560 - since : 560 - until] += change
        narrow, wide = (model.predict(table(values), level=each) for each in (50, 95))
        assert_allclose(
            narrow["forecast"], pattern[560:] + change * (not until), atol=2.5 + slack * abs(change)
        )
        assert narrow["forecast"].equals(wide["forecast"])


@pytest.mark.parametrize(
    ("factor", "since"), [(10, 3), (10, 8), (10, 9), (2, 10), (2, 5), (0.3, 4), (0.3, 20)]
)
@pytest.mark.parametrize("sunday", [0, 0.7])
def test_a_short_series_follows_a_jump_and_names_it(factor, since, sunday):
    pattern = np.where(np.arange(147) % 7 == 0, sunday, 1) * np.where(np.arange(147) < 140 - since, 1, factor)
    frame = table(level(pattern) * pattern, start="2023-01-01")[:140]
    model = fit(frame, 7)
    assert_allclose(model.predict(frame)["forecast"], 100 * pattern[140:], atol=8 * factor)
    assert f"jumped in 'y' at {frame['date'][140 - since]:%Y-%m-%d}" in model.progress.notes[-1]


@pytest.mark.parametrize("months", [24, 30, 60])
def test_a_steady_trend_has_no_jump(months):
    frame = table(100 + 5 * np.arange(months + 6) + 0.3 * noise(months + 6), "MS")
    model = fit(frame[:months], 6)
    assert_allclose(model.predict(frame[:months])["forecast"], frame["y"][months:], rtol=0.02)
    assert "jumped" not in " ".join(model.progress.notes)


def test_a_closure_on_a_rota_is_forecast_as_zero():
    steps = np.arange(280)
    values = level(steps) * np.where(steps % 7 == 3, 0.8, 1) * (steps % 11 != 4)
    model = fit(table(values[:250]), 30)
    assert_allclose(model.predict(table(values[:250]))["forecast"], values[250:], rtol=0.12)
    assert "one day in 11 (-100%)" in " ".join(model.notes_)


@pytest.mark.parametrize(("rows", "adds_up"), [(noise(280, 1) > 1.6, True), ([50, 220], False)])
def test_the_mean_holds_bulk_orders_but_not_a_slip_or_two(rows, adds_up):
    values = level(range(280))
    values[rows] += 1000
    values[100] = -20  # a day of returns
    model = fit(table(values), 28)
    mean, median = (
        model.predict(table(values), point=each)["forecast"].mean() for each in ("mean", "median")
    )
    assert_allclose([mean, median], [values.mean() if adds_up else 100, 100], rtol=0.07)


def test_a_backtest_of_zeros_does_not_choose_the_last_value_over_the_last_year():
    times = pd.date_range("2015-01-01", periods=60, freq="MS")
    frame = table(np.where(times.month == 1, 500.0, 0.0), "MS", start=times[0])
    assert fit(frame, 1).predict(frame)["forecast"][0] > 400


def test_a_steady_move_within_one_season_is_called_ambiguous():
    frame = table([500, 440, 390, 330, 280], "MS")
    model, told = fit(frame, 3), fit(frame, 3, period=1)
    model.predict(frame)
    assert "If it is a trend, give --period 1 / period=1." in model.progress.warnings[-1]
    assert told.predict(frame)["forecast"].is_monotonic_decreasing
    assert "trend" not in " ".join(told.progress.warnings)


@pytest.mark.parametrize(
    ("rows", "words"), [(13, "hold 0 holidays of DE, which is too few"), (280, "no clear effect")]
)
def test_a_holiday_that_is_forecast_as_an_ordinary_day_is_named(rows, words):
    times = pd.date_range(end="2023-12-22", periods=rows)
    frame = pd.DataFrame({"date": times, "y": level(times)})
    model = fit(frame, 3, holidays="DE")
    model.predict(frame)
    assert any(words in text for text in model.notes_)
    assert any("ordinary days: 2023-12-25." in text for text in model.progress.warnings)


@pytest.mark.parametrize("days", [8, 12, 14, 16])
@pytest.mark.parametrize(("last_day", "visits"), [("2024-03-08", 0), ("2024-03-10", 25)])
def test_an_office_closes_on_saturday_and_opens_on_monday(days, last_day, visits):
    frame = office(last_day, 24 * days)
    assert fit(frame, 24).predict(frame)["forecast"][8:19].mean() == pytest.approx(visits, rel=0.2, abs=1)


@pytest.mark.parametrize("since", [1, 2, 3, 6])
def test_a_running_total_grows_on_after_one_large_addition(since):
    additions = 200 + 20 * noise(100)
    additions[-since] += 5000
    frame = table(additions.cumsum())
    growth = fit(frame, 7).predict(frame)["forecast"] - additions.sum()
    assert_allclose(growth, 200 * np.arange(1, 8), rtol=0.3)


def test_the_unfilled_last_row_of_a_running_total_is_set_aside():
    totals = (200 + 20 * noise(100)).cumsum()
    forecast = fit(table(totals[:90])).predict(table(np.append(totals, 0)))["forecast"]
    assert_allclose(forecast, totals[-1] + 200 * np.arange(2, 7), rtol=0.01)


def test_closed_hours_draw_no_advice_on_sparse_sales():
    assert not any("adds up" in text for text in fit(office("2024-03-10", 240)).notes_)
