"""Month names without a year."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gatework.base.errors import InputError

TIMES = pd.date_range("1900-10-01", periods=18, freq="MS")
VALUES = np.arange(18.0) ** 2


def table(spelling="%b", **columns):
    return pd.DataFrame({"Month": TIMES.strftime(spelling), "sales": VALUES, **columns})


@pytest.mark.parametrize("spelling", ["%b", "%B", "%b."])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("time", [None, "month"])
def test_month_names_are_a_monthly_series(read, spelling, order, time):
    text = table(spelling)[::order].to_csv(index=False).upper()
    first = read(text, time=time)
    for data in first, read(text, like=first.schema):
        assert list(data.series[0].times) == list(TIMES)
        assert_array_equal(data.series[0].values, VALUES[:, None])
        assert "no year" in " ".join(map(str, data.notes))


def test_a_skipped_month_is_missing(read):
    (series,) = read(table().drop(3)).series
    assert_array_equal(series.values[:, 0], np.where(np.arange(18) == 3, np.nan, VALUES))


@pytest.mark.parametrize("side_by_side", [False, True])
def test_each_series_counts_its_own_years(read, side_by_side):
    both = pd.concat([table(store="north"), table(store="south")])
    data = read((both.sort_index(kind="stable") if side_by_side else both).to_csv(index=False))
    assert [(each.name, list(each.times)) for each in data.series] == [
        (name, list(TIMES)) for name in ("north", "south")
    ]


def test_months_in_the_header(read):
    text = "product,Nov,Dec,Jan,Feb,Total\ntea,1,2,4,3,10\nrice,5,6,8,7,26\n"
    first = read(text)
    for data in first, read(text, like=first.schema):
        assert [each.name for each in data.series] == ["tea", "rice"]
        assert list(data.series[1].times) == list(TIMES[1:5])
        assert_array_equal(data.series[1].values[:, 0], [5, 6, 8, 7])


def test_row_order_stays_where_months_are_not_the_steps(read):
    daily = pd.DataFrame({"month": ["Jan"] * 9 + ["Feb"] * 9, "sales": VALUES})
    by_order = read(table(), time="none")
    for data in read(daily), by_order, read(table(), like=by_order.schema):
        assert data.schema.frequency.unit == "step"


def test_holidays_need_a_year(read):
    with pytest.raises(InputError, match="needs dates"):
        read(table(), holidays="US")


def test_a_misspelt_month_is_named(read):
    text = table("%B")[::-1].to_csv(index=False).replace("February", "Febuary", 1)
    with pytest.raises(InputError, match="'Febuary', which is not a month"):
        read(text)
    assert len(read(text, time="none", target="sales").series[0].values) == 18


@pytest.mark.parametrize("header", ["Monat", "Zeitraum"])
def test_months_in_another_language_are_not_taken_for_row_order(read, header):
    names = ["Dezember", "Oktober", "Juli", "Juni", "Mai", "März", "Februar", "Januar"]
    with pytest.raises(InputError, match="'Dezember 1960', which is not a date"):
        read(f"{header};Umsatz\n" + "".join(f"{name} 1960;{n}\n" for n, name in enumerate(names)))
