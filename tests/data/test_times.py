"""Finding and reading the time of each row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gatework.base.errors import InputError

DAYS = pd.date_range("2023-12-20", periods=50)
HOURS = pd.date_range("2024-01-30", periods=80, freq="h")
MONTHS = pd.date_range("1949-01-01", periods=36, freq="MS")
QUARTERS = pd.date_range("2015-01-01", periods=20, freq="QS")
YEARS = pd.date_range("1990-01-01", periods=20, freq="YS")
WEEKS = pd.date_range("2020-11-02", periods=20, freq="7D")


def csv(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(y=np.arange(len(frame)) ** 2).to_csv(index=False)


def assert_times(data, times):
    assert list(data.series[0].times) == list(times)
    assert_array_equal(data.series[0].values, np.arange(len(times))[:, None] ** 2)


DAY_FORMATS = ["%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y", "%y-%m-%d", "%Y%m%d"]
DAY_FORMATS += ["%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %B %Y", "%d%b%Y", "%Y年%m月%d日", "%Y.%m.%d"]
HOUR_FORMATS = [
    "%Y-%m-%dT%H:%M:%S",
    "%d/%m/%Y %H:%M",
    "%m/%d/%Y %I:%M:%S %p",
    "%d.%m.%Y %H.%M.%S",
    "%Y%m%d%H",
]
HOUR_FORMATS += [
    "%Y%m%dT%H%M%S",
    "%Y%m%d %H:%M",
    "%Y-%m-%d %H:%M:%S.000",
    "%d %b %Y, %I%p",
    "%Y-%m-%d %H:%M EST",
]


@pytest.mark.parametrize(
    ("times", "spelling"),
    [
        *((DAYS, spelling) for spelling in DAY_FORMATS),
        *((HOURS, spelling) for spelling in HOUR_FORMATS),
        *((MONTHS, s) for s in ["%Y-%m", "%m/%Y", "%b-%y", "%B %Y", "%Y %b", "%YM%m", "%Y%m", "%Y年%m月"]),
        (YEARS, "%Y"),
        (WEEKS, "%G-W%V"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_spellings(read, times, spelling):
    assert_times(read(csv(date=times.strftime(spelling))), times)


@pytest.mark.parametrize(
    "spelling", ["{0.year}Q{0.quarter}", "Q{0.quarter} {0.year}", "{0.year}-Q{0.quarter}"]
)
def test_quarters(read, spelling):
    assert_times(read(csv(when=map(spelling.format, QUARTERS))), QUARTERS)


@pytest.mark.parametrize(
    ("start", "unit"),
    [("1970-01-01", "1s"), ("1970-01-01", "1ms"), ("1970-01-01", "1ns"), ("1899-12-30", "1D")],
)
def test_unix_times_and_spreadsheet_serials(read, start, unit):
    assert_times(read(csv(timestamp=(HOURS - pd.Timestamp(start)) / pd.Timedelta(unit))), HOURS)


@pytest.mark.parametrize(
    ("times", "numbers"),
    [(YEARS, YEARS.year), (DAYS, DAYS.strftime("%Y%m%d")), (HOURS, HOURS.as_unit("s").astype(int))],
)
def test_a_first_column_needs_no_name_to_be_the_time(read, times, numbers):
    newest_first = csv(a=numbers).splitlines()[:0:-1]
    assert_times(read("\n".join(newest_first)), times)


def test_a_row_for_each_year_and_a_column_for_each_month(read):
    table = pd.DataFrame(np.arange(36).reshape(3, 12) ** 2, [1949, 1950, 1951], MONTHS[:12].strftime("%b"))
    assert_times(read(table.assign(Annual=1).rename_axis("Year").to_csv()), MONTHS)


def test_the_rows_of_a_share_price_download(read):
    assert_times(read("Price,Close\nTicker,ACME\nDate,\n" + csv(date=DAYS).partition("\n")[2]), DAYS)


def test_spellings_mixed_in_one_column(read):
    texts = [f"{time:%d/%m/%Y}" if time.hour == 0 else f"{time:%Y-%m-%d %H:%M}" for time in HOURS]
    assert_times(read(csv(date=texts)), HOURS)


@pytest.mark.parametrize(
    ("times", "columns"),
    [
        (HOURS, {"Date": HOURS.strftime("%d/%m/%Y"), "Time": HOURS.strftime("%H.%M.%S")}),
        (HOURS, {"Uhrzeit": HOURS.strftime("%H:%M"), "Tag": HOURS.strftime("%d.%m.%Y")}),
        (HOURS, {"date": HOURS.date, "hour": HOURS.hour}),
        (HOURS, {"date": HOURS.date, "hour": 100 * HOURS.hour}),
        (HOURS + pd.Timedelta("1h"), {"date": HOURS.date, "hour": HOURS.hour + 1}),
        (
            HOURS,
            {"No": range(80), "year": HOURS.year, "month": HOURS.month, "day": HOURS.day, "hour": HOURS.hour},
        ),
        (MONTHS, {"Month": MONTHS.month_name(), "Year": MONTHS.year}),
        (QUARTERS, {"year": QUARTERS.year, "quarter": [f"Q{q}" for q in QUARTERS.quarter]}),
        (WEEKS, {"year": WEEKS.isocalendar().year.values, "week": WEEKS.isocalendar().week.values}),
        (DAYS, {"year": DAYS.year, "day": DAYS.day_of_year}),
        (DAYS, {"年": DAYS.year, "月": DAYS.month, "日": DAYS.day}),
    ],
)
def test_time_in_several_columns(read, times, columns):
    assert_times(read(csv(**columns)), times)


def test_a_time_of_day_that_is_not_part_of_the_time(read):
    sunrise = [f"07:{minute:02}" for minute in range(50)]
    assert_times(read(csv(date=DAYS, sunrise=sunrise)), DAYS)
    twice = pd.DataFrame({"id": ["a"] * 80 + ["b"] * 80, "date": [*HOURS] * 2, "hour": [*HOURS.hour] * 2})
    assert list(read(twice.assign(y=range(160)), target="y").series[1].times) == list(HOURS)


@pytest.mark.parametrize("index", [MONTHS, MONTHS.to_period("M"), MONTHS.date, MONTHS.strftime("%Y-%m-%d")])
def test_the_index_of_a_frame(read, index):
    assert_times(read(pd.Series(np.arange(36) ** 2, index, name="y")), MONTHS)


def test_dates_and_clocks_of_a_workbook(read, tmp_path):
    frame = pd.DataFrame({"when": HOURS, "y": np.arange(80) ** 2})
    frame.to_excel(tmp_path / "one.xlsx", index=False)
    frame.assign(when=HOURS.date, clock=HOURS.time).to_excel(tmp_path / "two.xlsx", index=False)
    assert_times(read(tmp_path / "one.xlsx"), HOURS)
    assert_times(read(tmp_path / "two.xlsx"), HOURS)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize("times", [MONTHS, pd.date_range("2024-01-02", periods=80, freq="h")], ids=["M", "h"])
def test_regular_spacing_settles_day_against_month(read, times, spelling):
    assert_times(read(csv(date=times.strftime(f"{spelling} %H:%M"))), times)


def test_otherwise_the_message_names_the_option(read):
    text = csv(date=[f"{number:02}/01/2024" for number in range(1, 13)])
    with pytest.raises(InputError, match=r"Row 3 .*'02/01/2024'.*--dayfirst"):
        read(text)
    assert_times(read(text, dayfirst=True), pd.date_range("2024-01-01", periods=12))
    assert_times(read(text, dayfirst=False), pd.date_range("2024-01-01", periods=12, freq="MS"))
    earlier = read(csv(date=DAYS.strftime("%d/%m/%Y"))).schema
    assert_times(read(text, like=earlier), pd.date_range("2024-01-01", periods=12))


@pytest.mark.parametrize("odd", ["2024-02-30", "soon", "2024-01-0"])
def test_a_bad_date_is_named(read, odd):
    texts = list(DAYS.strftime("%Y-%m-%d"))
    texts[20] = odd
    with pytest.raises(InputError, match=f"Row 22 of column 'date' holds '{odd}'.*--time"):
        read(csv(date=texts))


def test_an_unknown_spelling_is_not_taken_for_row_order(read):
    text = csv(Datum=[f"{day}. Januar 2024" for day in range(20, 0, -1)])
    with pytest.raises(InputError, match="--time none"):
        read(text)
    assert_times(read(text, time="none"), range(1, 21))


@pytest.mark.parametrize("footer", ["Total,999\n", ",999\n", "\nSource: the 2024 census\n", "date,y\n"])
def test_footers_are_left_out_and_noted(read, footer):
    data = read(csv(date=DAYS) + footer)
    assert_times(data, DAYS)
    assert "Left out" in " ".join(map(str, data.notes))


def test_numbers_of_four_digits_are_not_dates(read):
    values = [f"{1500 + 300 * np.cos(step):.2f}" for step in range(60)]
    assert (
        read(pd.DataFrame({"y": [*values[:4], "NA", *values[4:]], "x": np.sin(range(61))})).schema.time == ()
    )


def test_without_a_time_column_row_order_is_time(read):
    data = read("y\n5\n\n7\nTotal\n")
    assert_array_equal(data.series[0].values[:, 0], [5, np.nan, 7])
    assert list(data.series[0].future_times(2)) == [4, 5]


@pytest.mark.parametrize(
    ("steps", "following"), [([30, 20, 10, 0], [40, 50]), ([0, 0.1, 0.2, 0.3], [0.4, 0.5])]
)
def test_numbered_steps(read, steps, following):
    assert list(read(csv(t=steps)).series[0].future_times(2)) == following


@pytest.mark.parametrize(
    "column",
    [{"T": [13.6, 13.3, 11.9, 11.0, 11.2, 14.1]}, {"time": [31, 5, 70, 5, 12, 44]}, {"hour": [1, 2, 3] * 2}],
)
def test_a_measurement_is_not_the_time_whatever_its_name(read, column):
    assert read(csv(**column)).schema.time == ()
