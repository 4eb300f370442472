"""The grid: its frequency, what is done to fit it, and the times that follow."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gatework.base.errors import InputError
from gatework.data.time.frequency import Frequency


def frame(times):
    return pd.DataFrame({"date": times, "y": np.arange(len(times)) ** 2.0})


@pytest.mark.parametrize(
    ("alias", "phrase", "periods"),
    [
        ("250ms", "every 0.25 seconds", (14_400, 345_600)),
        ("min", "every minute", (60, 1440)),
        ("15min", "every 15 minutes", (96, 672)),
        ("h", "hourly", (24, 168)),
        ("12h", "every 12 hours", (2, 14)),
        ("bh", "8 times a day on weekdays", (8, 40)),
        ("D", "daily", (7, 365)),
        ("2D", "every 2 days", (183,)),
        ("B", "on weekdays", (5, 261)),
        (pd.offsets.CustomBusinessDay(weekmask="Sun Mon Wed"), "on Mon, Wed, Sun", (3, 157)),
        ("W-WED", "weekly", (52,)),
        ("28D", "every 4 weeks", (13,)),
        ("MS", "monthly", (12,)),
        ("ME", "monthly", (12,)),
        ("BME", "monthly", (12,)),
        ("BMS", "monthly", (12,)),
        (pd.DateOffset(months=1), "monthly", (12,)),
        ("QE", "quarterly", (4,)),
        ("YE", "yearly", ()),
    ],
)
@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_the_future_continues_the_calendar(read, alias, phrase, periods, order):
    times = pd.date_range("1965-03-15 09:00", periods=130, freq=alias)
    data = read(frame(times[:100])[::order])
    series = data.series[0]
    assert (str(data.schema.frequency), data.schema.frequency.periods) == (phrase, periods)
    assert [*series.times, *series.future_times(30)] == list(times)
    assert_array_equal(series.values[:, 0], np.arange(100) ** 2)
    assert ("Sorted" in data.notes[-1].text) == (order == -1)


def test_holidays_are_gaps_among_trading_days(read):
    days = pd.bdate_range("2023-12-01", "2024-02-02")
    holidays = pd.to_datetime(["2023-12-25", "2024-01-01", "2024-01-15"])
    series = read(frame(days.drop(holidays))).series[0]
    assert list(series.times[np.isnan(series.values[:, 0])]) == list(holidays)
    assert list(series.future_times(6)) == list(pd.bdate_range("2024-02-05", periods=6))


@pytest.mark.parametrize("start", ["2023-03-20", "2023-10-23"])
class TestDaylightSaving:
    @pytest.fixture
    def hours(self, start):
        return pd.date_range(start, periods=300, freq="h", tz="Europe/Paris")

    def test_offsets_leave_no_gap(self, read, hours):
        data = read(frame(hours[:290]).to_csv(index=False))
        series = data.series[0]
        assert str(data.schema.frequency) == "hourly"
        assert_array_equal(series.values[:, 0], np.arange(290) ** 2)
        assert list(map(str, series.future_times(10))) == list(map(str, hours[290:]))

    def test_a_named_zone_changes_its_clocks_in_the_future(self, read, hours):
        assert list(map(str, read(frame(hours[:100])).series[0].future_times(200))) == list(
            map(str, hours[100:])
        )

    def test_without_offsets_what_was_done_is_stated(self, read, hours, start):
        data = read(frame(hours.tz_localize(None)).to_csv(index=False))
        two_oclock = data.series[0].values[146, 0]
        assert str(data.schema.frequency) == "hourly"
        if start == "2023-03-20":
            assert np.isnan(two_oclock)
            assert "1 step without a row as missing" in data.notes[-1].text
        else:
            assert two_oclock == (146**2 + 147**2) / 2
            assert "1 repeated time" in data.notes[-1].text

    def test_local_midnights_are_daily(self, read, start):
        days = pd.date_range(start, periods=20, tz="Europe/Paris")
        assert list(read(frame(days).to_csv(index=False)).series[0].times) == list(days.tz_localize(None))
        assert list(read(frame(days)).series[0].times) == list(days)


def test_a_wobbling_clock_loses_no_row(read):
    times = pd.date_range("2024-01-01", periods=500, freq="10min")
    wobble = pd.to_timedelta(np.random.default_rng(0).integers(-20, 20, 500), "s")
    series = read(frame(times + wobble)).series[0]
    assert list(series.times) == list(times)
    assert_array_equal(series.values[:, 0], np.arange(500) ** 2)


def test_rounded_times_lose_no_row(read):
    signal = pd.DataFrame({"time": np.round(np.arange(5000) / 360, 3), "y": np.arange(5000) ** 2})
    assert_array_equal(read(signal).series[0].values[:, 0], signal["y"])


def test_half_of_the_days_may_be_missing(read):
    days = pd.date_range("2020-01-01", periods=400)
    kept = days[np.random.default_rng(0).random(400) < 0.4]
    series = read(frame(kept)).series[0]
    assert list(series.times[~np.isnan(series.values[:, 0])]) == list(kept)


@pytest.mark.parametrize("stray", ["2202-01-05", "1970-01-01", "9999-12-31", "2023-10-27"])
def test_one_stray_date_is_named(read, stray):
    times = [*pd.date_range("2022-01-01", periods=300).strftime("%Y-%m-%d"), stray]
    with pytest.raises(InputError, match=f"longest gap is from .*{stray}"):
        read(frame(times))


def test_many_rows_to_a_time_are_not_averaged_unasked(read):
    events = frame(pd.date_range("2024-01-01", periods=30).repeat(2)).assign(y=np.arange(60) + 0.5)
    with pytest.raises(InputError, match=r"2024-01-01 has 2.*--series.*--frequency"):
        read(events)
    assert_array_equal(read(events, frequency="D").series[0].values[:, 0], np.arange(1, 60, 2))


def test_rows_that_are_exact_copies_count_once(read):
    once = frame(pd.date_range("2024-01-01", periods=30))
    assert_array_equal(read(pd.concat([once, once])).series[0].values[:, 0], once["y"])


@pytest.mark.parametrize(("asked", "rule"), [("D", "D"), ("6h", "6h"), ("monthly", "MS"), ("W", "W-MON")])
def test_a_longer_step_averages(read, asked, rule):
    hourly = frame(pd.date_range("2024-01-01", periods=2000, freq="h"))
    expected = hourly.set_index("date")["y"].resample(rule, closed="left", label="left").mean()
    data = read(hourly, frequency=asked)
    assert list(data.series[0].times) == list(expected.index)
    assert_allclose(data.series[0].values[:, 0], expected)
    assert_array_equal(read(hourly, like=data.schema).series[0].values, data.series[0].values)


def test_an_unknown_frequency():
    with pytest.raises(InputError, match="--frequency"):
        Frequency.parse("often")


def test_calendar_features_follow_the_wall_clock():
    hourly, times = Frequency.parse("h"), pd.date_range("2024-01-01", periods=400, freq="h")
    features = hourly.calendar(times)
    assert (features.shape, features.dtype) == ((400, hourly.calendar_size), np.float32)
    assert_allclose(features[:, 0], np.sin(2 * np.pi * times.hour / 24), atol=1e-6)
    assert_allclose(features[:-168, 1], features[168:, 1], atol=1e-6)
    assert_array_equal(hourly.calendar(times.tz_localize("Asia/Tokyo")), features)
    assert [Frequency.parse(text).calendar_size for text in ("h", "D", "W", "M", "Y")] == [6, 4, 2, 2, 0]
    assert Frequency().calendar(pd.RangeIndex(3)).shape == (3, 0)
