"""Order lines and other events, combined into steps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gatework.base.errors import InputError


def orders(start="2022-01-01", days=365, count=1500, timed=False):
    random = np.random.default_rng(0)
    moments = pd.Timestamp(start) + pd.to_timedelta(np.sort(random.integers(0, days * 1440, count)), "min")
    return pd.DataFrame(
        {
            "order_id": 1000 + np.arange(count) // 2 * 3,
            "date": moments if timed else moments.normalize(),
            "product": random.choice(["tea", "cake", "jam"], count),
            "amount": random.integers(100, 9000, count) / 100,
        }
    )


def warnings_of(data):
    return " ".join(note.text for note in data.notes if note.level == "warning")


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("how", ["sum", "mean", "count", "last"])
@pytest.mark.parametrize(("asked", "rule"), [("M", "MS"), ("D", "D"), (None, "D")])
def test_rows_are_combined_as_asked(read, how, asked, rule, timed):
    lines = orders(timed=timed)
    expected = lines.set_index("date")["amount"].resample(rule).agg(how)
    data = read(lines, frequency=asked, aggregate=how)
    assert data.schema.targets == (("count",) if how == "count" else ("amount",))
    for found in (data, read(lines[::-1], like=data.schema)):
        assert list(found.series[0].times) == list(expected.index)
        assert_allclose(found.series[0].values[:, 0], expected)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("count", [150, 1500, 30_000])
@pytest.mark.parametrize("asked", ["M", "W", None])
def test_uneven_rows_are_never_averaged_unasked(read, asked, count, timed):
    with pytest.raises(InputError, match="--aggregate"):
        read(orders(count=count, timed=timed)[["date", "amount"]], frequency=asked)


def test_each_product_has_zeros_from_its_first_sale_to_the_end_of_the_file(read):
    lines = orders(count=300).query("product != 'jam' or date < '2022-06-01'")
    for series in read(lines, series="product", aggregate="sum").series:
        own = lines[lines["product"] == series.name]
        days = pd.date_range(own["date"].min(), lines["date"].max())
        assert_allclose(series.values[:, 0], own.groupby("date")["amount"].sum().reindex(days, fill_value=0))


def test_a_respelled_product_and_a_blank_amount(read):
    lines = orders()
    expected = lines.drop(index=701).groupby("product")["amount"].sum()
    lines.loc[700, "product"], lines.loc[701, "amount"] = lines.loc[700, "product"].upper(), np.nan
    data = read(lines, series="product", aggregate="sum", frequency="M")
    assert {series.name: series.values.sum() for series in data.series} == pytest.approx(expected.to_dict())
    assert "left 1 row with a missing target value" in " ".join(map(str, data.notes))


def test_missing_zero_rows_are_pointed_out(read):
    units = np.random.default_rng(0).poisson(0.6, 200)
    sold = pd.DataFrame({"date": pd.date_range("2023-01-01", periods=200), "units": units}).query("units > 0")
    assert all(words in warnings_of(read(sold)) for words in ("--aggregate sum", "--point mean"))
    data = read(sold, aggregate="sum")
    assert_array_equal(data.series[0].values[:, 0], np.trim_zeros(units))
    assert not warnings_of(data)


@pytest.mark.parametrize(
    ("asked", "start", "days", "first", "last"),
    [
        ("M", "2022-01-01", 365 + 9, "2022-01-01", "2022-12-01"),
        ("M", "2022-01-20", 346, "2022-02-01", "2022-12-01"),
        ("W", "2022-01-03", 7 * 20 + 3, "2022-01-03", "2022-05-16"),
        ("Q", "2022-01-01", 730 + 45, "2022-01-01", "2023-10-01"),
    ],
)
def test_a_part_of_a_step_is_not_taken_for_its_total(read, asked, start, days, first, last):
    data = read(orders(start, days, 6000), frequency=asked, aggregate="sum")
    assert list(data.series[0].times[[0, -1]]) == [pd.Timestamp(first), pd.Timestamp(last)]
    assert "left out" in warnings_of(data)


def test_a_shop_that_closes_at_weekends_has_finished_its_week_on_friday(read):
    lines = orders("2022-01-03", 7 * 20, 6000)
    data = read(lines[lines["date"].dt.day_of_week < 5], frequency="W", aggregate="sum")
    assert len(data.series[0].values) == 20


def test_zeros_that_a_covariate_explains_are_not_suspect(read):
    is_open = ~np.isin(np.arange(200), np.arange(4, 20).cumsum())  # at no fixed spacing
    sales = (200 + np.random.default_rng(0).integers(0, 30, 200)) * is_open
    frame = pd.DataFrame(
        {"date": pd.date_range("2023-01-01", periods=200), "sales": sales, "open": is_open * 1}
    )
    assert not warnings_of(read(frame, future="open"))
    assert "--future open" in warnings_of(read(frame))
    assert "--future" not in warnings_of(
        read(frame.assign(open=frame["open"] * np.arange(1, len(frame) + 1)))
    )
    assert "--missing 0" in warnings_of(read(frame.drop(columns="open")))
    assert not warnings_of(
        read(frame.assign(sales=(sales + 200 * ~is_open) * (np.arange(200) % 7 > 0), open=1))
    )
