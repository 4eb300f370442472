"""Periods, days in rows, mixed frequencies, holidays, the local clock and bare arrays."""

import datetime

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal

from gatework.base.errors import InputError
from gatework.data.series.clock import follows_local_time, local_ticks, on_local_clock, upcoming
from gatework.data.time.holidays import calendar_code

VALUES = np.random.default_rng(0).integers(100, 999, 4000).astype(float)


def periods(name, spelling, per_year, years=4):
    labels = [
        spelling.format(y=y, n=n, yy=y % 100)
        for y in range(2016, 2016 + years)
        for n in range(1, per_year + 1)
    ]
    return pd.DataFrame({name: labels, "sales": VALUES[: len(labels)]}).to_csv(index=False)


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        *(
            ("Quarter", each)
            for each in ("{n}-{y}", "{y}-{n}", "{y}/{n:02}", "{y}.{n}", "{y}{n}", "{y}{n:02}")
        ),
        *(
            ("period", each)
            for each in ("{n}/{y}", "{y}-{n}", "{y}.{n}", "{n}Q{yy}", "Q{n}-{yy}", "{y}年第{n}季度")
        ),
    ],
)
def test_quarters_are_not_taken_for_months(read, name, spelling):
    series = read(periods(name, spelling, 4)).series[0]
    assert list(series.times) == list(pd.date_range("2016-01-01", periods=16, freq="QS"))
    assert_array_equal(series.values[:, 0], VALUES[:16])


@pytest.mark.parametrize(
    ("name", "spelling", "per_year", "phrase"),
    [
        ("period", "{y}-{n}", 2, "every 2 quarters"),
        ("period", "{y}H{n}", 2, "every 2 quarters"),
        ("period", "{y}-{n:02}", 52, "weekly"),
        ("week", "{y}{n:02}", 52, "weekly"),
        ("period", "{n}-{y}", 12, "monthly"),
        ("month", "{y}-{n:02}", 4, "monthly"),
    ],
)
def test_other_numbered_periods(read, name, spelling, per_year, phrase):
    assert str(read(periods(name, spelling, per_year)).schema.frequency) == phrase


@pytest.mark.parametrize("spelling", ["FY{0}", "FY{2:02}", "{0}-{3:02}", "{0}/{3:02}", "{0}/{1}"])
def test_fiscal_years_newest_first(read, spelling):
    labels = [spelling.format(year, year + 1, year % 100, year % 100 + 1) for year in range(2011, 2000, -1)]
    (series,) = read(pd.DataFrame({"Period": labels, "sales": VALUES[:11]}).to_csv(index=False)).series
    assert list(series.times.year) == list(range(2001, 2012))
    assert_array_equal(series.values[::-1, 0], VALUES[:11])


def test_periods_that_may_be_months_get_a_message(read):
    with pytest.raises(InputError, match="only run from 1 to 4"):
        read(periods("period", "{y}-{n:02}", 4))


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ([f"{hour}:00" for hour in range(24)], {}),
        ([f"{hour:02}:00-{hour + 1:02}:00" for hour in range(24)], {}),
        ([f"{n // 2:02}:{n % 2 * 30:02}" for n in range(48)], {}),
        ([f"H{hour}" for hour in range(1, 25)], {}),
        ([str(hour) for hour in range(1, 25)], {"target": "value"}),
    ],
)
def test_a_day_in_each_row_is_one_series(read, names, options):
    days = pd.date_range("2024-01-01", periods=20, name="date")
    frame = pd.DataFrame(VALUES[: 20 * len(names)].reshape(20, -1), days, names)
    text = frame.assign(total=frame.sum(axis=1)).to_csv()
    first = read(text, **options)
    for data in (first, read(text, like=first.schema)):
        assert_array_equal(data.series[0].values, VALUES[: frame.size, None])
        assert data.series[0].future_times(1)[0] == pd.Timestamp("2024-01-21")
    assert len(read(frame.to_csv(), target="all").schema.targets) == len(names)


def test_24_numbered_columns_get_a_message(read):
    frame = pd.DataFrame(VALUES[:480].reshape(20, 24), pd.date_range("2024-01-01", periods=20), range(1, 25))
    with pytest.raises(InputError, match=r"--target value.*--target all"):
        read(frame)


@pytest.mark.parametrize("form", ["frame", "text", "workbook"])
def test_hours_stored_as_durations(read, form, tmp_path):
    hours = [datetime.timedelta(hours=hour) for hour in range(1, 25)] * 10
    source = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=10).repeat(24), "hour": hours})
    source["load"] = VALUES[:240]
    if form == "workbook":
        book = pytest.importorskip("openpyxl").Workbook()
        for row in [list(source), *zip(source["date"].dt.date, hours, source["load"], strict=True)]:
            book.active.append(row)
        book.save(source := tmp_path / "load.xlsx")
    (series,) = read(source.to_csv(index=False) if form == "text" else source).series
    assert list(series.times) == list(pd.date_range("2024-01-01 01:00", periods=240, freq="h"))


@pytest.mark.parametrize("sizes", [(200, 20, 8), (10, 300, 30)])
def test_series_keep_their_own_frequencies(read, sizes):
    times = {
        rule: pd.date_range("2020-01-01", periods=n + 2, freq=rule)
        for rule, n in zip(("D", "W", "ME"), sizes, strict=True)
    }
    parts = [
        pd.DataFrame({"id": rule, "date": each[:-2], "y": VALUES[: len(each) - 2]})
        for rule, each in times.items()
    ]
    first = read(pd.concat(parts))
    for series in (*first.series, *(read(part, like=first.schema).series[0] for part in parts)):
        assert [*series.times, *series.future_times(2)] == list(times[series.name])


def test_large_ids_beside_a_null_stay_apart(read, tmp_path):
    ids = pd.array([2**53 + 1, 2**53, 2**60 + 1, None], "Int64").repeat(10)
    days = np.tile(pd.date_range("2024-01-01", periods=10), 4)
    pd.DataFrame({"id": ids, "date": days, "y": VALUES[:40]}).to_parquet(tmp_path / "ids.parquet")
    names = [series.name for series in read(tmp_path / "ids.parquet").series]
    assert names == [str(2**53 + 1), str(2**53), str(2**60 + 1), "(blank)"]


def test_names_that_look_like_numbers_stay_as_written(read):
    rows = [
        f"{name},2024-01-0{day},{day * day}" for name in ("007", "7", "1.1", "1.10") for day in range(1, 7)
    ]
    data = read("\n".join(["sku,date,y", *rows]), series="sku")
    assert [series.name for series in data.series] == ["007", "7", "1.1", "1.10"]


def test_files_of_a_folder_that_share_their_times_are_series(read, tmp_path):
    for number, name in enumerate(("north", "south")):
        frame = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=9), "y": VALUES[number::2][:9]})
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    first = read(tmp_path)
    for data in (first, read(tmp_path, like=first.schema)):
        assert [series.name for series in data.series] == ["north", "south"]


def test_a_later_file_with_no_known_text_gets_a_message(read):
    frame = pd.DataFrame({"y": VALUES[:40], "day": ["work", "rest"] * 20})
    schema = read(frame, future="day").schema
    with pytest.raises(InputError, match=r"No value of the column 'day'.*--encoding"):
        read(frame.assign(day=["Arbeit", "Ruhe"] * 20), like=schema)


@pytest.mark.parametrize(
    ("name", "code"),
    [("china", "CN"), ("United States", "US"), ("uk", "GB"), ("de-by", "DE-BY"), ("nyse", "NYSE")],
)
def test_calendars_are_found_by_name(name, code):
    assert calendar_code(name) == code


@pytest.mark.parametrize(("name", "words"), [("Atlantis", "a country such as"), ("DE-XX", "'BY'")])
def test_an_unknown_calendar(name, words):
    with pytest.raises(InputError, match=words):
        calendar_code(name)


def test_closed_days_are_skipped_only_where_the_history_lacks_them(read):
    days = pd.bdate_range("2024-11-01", "2024-12-20")
    frame = pd.DataFrame({"date": days, "y": VALUES[: len(days)]})
    assert not read(frame, holidays="NYSE").schema.closed_on_holidays
    data = read(frame[days != "2024-11-28"], holidays="NYSE")
    assert data.schema.closed_on_holidays
    times, steps = upcoming(data.series[0], 7, "NYSE", local=False)
    assert (times.day.tolist(), steps.tolist()) == ([23, 24, 26, 27, 30, 31, 2], [0, 1, 3, 4, 5, 6, 8])


@pytest.mark.parametrize("start", ["2024-03-10", "2024-10-06"])
@pytest.mark.parametrize("as_text", [False, True])
def test_the_local_clock_has_24_steps_a_day(read, start, as_text):
    times = pd.date_range(start, periods=700, freq="h", tz="Europe/Berlin")

    def series_of(hours):
        frame = pd.DataFrame({"time": times, "y": hours * 1.0})
        return read(frame.to_csv(index=False) if as_text else frame).series

    assert not follows_local_time(series_of(times.tz_convert("UTC").hour))
    found = series_of(times.hour)
    assert follows_local_time(found)
    local = on_local_clock(found[0])
    assert_array_equal(np.diff(local_ticks(local)), 3600e6)
    assert np.nansum(np.abs(local.values[:, 0] - np.arange(len(local.values)) % 24)) == 0


@pytest.mark.parametrize("form", [list, tuple, np.array, torch.tensor, lambda x: np.array(x)[:, None]])
def test_a_bare_array_is_one_series(read, form):
    (series,) = read(form([2001.0, 2002.0, np.nan, 2004.0, 2005.0, 2006.0])).series
    assert_array_equal(series.values[:, 0], [2001, 2002, np.nan, 2004, 2005, 2006])
    assert list(series.future_times(2)) == [7, 8]


def test_several_arrays(read):
    assert [(s.name, len(s.values)) for s in read([VALUES[:9], VALUES[:5]]).series] == [("0", 9), ("1", 5)]
    assert [s.name for s in read({"a": [1, 2, 3], "b": VALUES}).series] == ["a", "b"]
    assert read(VALUES[:20].reshape(10, 2)).schema.targets == ("column 1", "column 2")


@pytest.mark.parametrize(
    ("array", "options", "words"),
    [
        (np.zeros((3, 50)), {}, "list\\(array\\)"),
        (np.array(["a", "b"]), {}, "only numbers"),
        (np.full(5, np.nan), {}, "no values"),
        (np.zeros(0), {}, "no values"),
        ([np.zeros(9), np.zeros((9, 2))], {}, "2 columns, and needs 1"),
        (np.zeros(9), {"frequency": "M"}, "--period"),
    ],
)
def test_arrays_that_cannot_be_read(read, array, options, words):
    with pytest.raises(InputError, match=words):
        read(array, **options)
