"""Roles of columns, layouts of many series, and reading a second file like the first."""

import io
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gatework.base.errors import InputError
from gatework.data.schema import Schema

DAYS = pd.date_range("2024-01-01", periods=40)
NOISE = np.random.default_rng(0).normal(size=(40, 100)).round(3)


@pytest.fixture
def shop():
    return pd.DataFrame(
        {
            "No": range(1, 41),
            "date": DAYS,
            "Net sales": NOISE[:, 0],
            "price": NOISE[:, 1],
            "promo": [0, 1] * 20,
            "sky": ["Sun", "rain", "sun ", None] * 10,
            "floor": 7,
            "empty": np.nan,
            "comment": [f"remark number {i}" for i in range(40)],
        }
    )


@pytest.fixture
def panel():
    """Three series, one in each column."""
    return pd.DataFrame(NOISE[:, :3], DAYS.rename("date"), ["NA", "EU", "007"])


def assert_panel(data, panel, dated=True):
    assert data.schema.many_series
    assert [series.name for series in data.series] == list(panel.columns)
    for series in data.series:
        assert_array_equal(series.values[:, 0], panel[series.name])
        assert list(series.times) == list(DAYS if dated else range(1, 41))


def test_by_default_every_measurement_is_a_target(read, shop):
    data = read(shop)
    assert data.schema.targets == ("Net sales", "price")
    assert data.schema.past == ("promo", "sky=rain", "sky=sun")
    assert_array_equal(data.series[0].values[:4, 2:], [[0, 0, 1], [1, 1, 0], [0, 0, 1], [1, 0, 0]])
    for reason in ("'No' (a row counter)", "'floor' (constant)", "'empty' (empty)", "'comment' (free text)"):
        assert reason in " ".join(map(str, data.notes))
    assert read(shop, target="all").schema.targets == ("Net sales", "price", "promo")
    assert read(shop.rename(columns={"price": "Target"})).schema.targets == ("Target",)


@pytest.mark.parametrize("values", [range(1, 41), [3] * 40])
def test_a_lone_ramp_or_constant_is_the_target(read, values):
    assert_array_equal(read(pd.DataFrame({"x": values})).series[0].values[:, 0], values)


def test_what_else_a_frame_may_hold(read):
    columns = {"time": pd.to_timedelta([0, 2, 4], "s"), "tags": [[1], [2], []], "month": [1, 2, 5]}
    data = read(pd.DataFrame(columns | {"y": [Decimal("1.234"), None, Decimal("1.235")]}))
    assert (data.schema.targets, list(data.series[0].times)) == (("y",), [0, 2, 4])
    assert_array_equal(data.series[0].values[:, 0], [1.234, np.nan, 1.235])


def test_names_are_matched_loosely(read, shop):
    schema = read(shop, target="net_sales, PRICE", past="none").schema
    assert (schema.targets, schema.past) == (("Net sales", "price"), ())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "prize"}, "no column 'prize'. Did you mean 'price'.*--target"),
        ({"target": "sky"}, "'sky' holds 'Sun'.*not numeric"),
        ({"target": "empty"}, "no values in 'empty'"),
        ({"target": "price", "future": "price"}, "another role"),
        ({"time": "comment"}, "not a date"),
        ({"future": "empty"}, "'empty' has no values"),
        ({"series": "shop"}, "--series"),
        ({"layout": "wide"}, "--layout"),
    ],
)
def test_mistakes_name_the_cause(read, shop, options, message):
    with pytest.raises(InputError, match=message):
        read(shop, **options)


def test_future_covariates_continue_past_the_last_target(read, shop):
    shop.loc[37:, "Net sales"] = np.nan
    data = read(shop.drop(index=38), target="Net sales", future=["promo", "sky"])
    series = data.series[0]
    assert (data.schema.past, data.schema.future) == (("price",), ("promo", "sky=rain", "sky=sun"))
    assert list(series.future_times(3)) == list(DAYS[37:])
    assert_array_equal(series.ahead, [[1, 1, 0], [np.nan] * 3, [1, 0, 0]])
    assert read(shop, target="Net sales").series[0].ahead.shape == (0, 0)


@pytest.mark.parametrize("by", ["region", "date"])
def test_long(read, panel, by):
    long = panel.melt(var_name="region", ignore_index=False).reset_index()
    assert_panel(
        read((long.sort_values(by, kind="stable") if by == "date" else long).to_csv(index=False)), panel
    )


def test_long_with_names_in_merged_cells(read, panel, tmp_path):
    panel.unstack().rename_axis(["region", "date"]).rename("y").to_excel(tmp_path / "a.xlsx")
    assert_panel(read(tmp_path / "a.xlsx"), panel)


def test_long_without_times(read, panel):
    assert_panel(read(panel.melt(var_name="series")), panel, dated=False)
    assert_panel(read(panel.melt(var_name="Store name")), panel, dated=False)


def test_long_with_two_numbered_keys(read):
    index = pd.MultiIndex.from_product([[1, 2], [5, 6], DAYS], names=["branch", "line", "date"])
    data = read(pd.DataFrame({"sold": np.arange(160) % 7}, index))
    assert [series.name for series in data.series] == ["1/5", "1/6", "2/5", "2/6"]
    assert data.schema.targets == ("sold",)


def test_series_keep_their_own_spans(read):
    spans = {"long": ("2020-01-06", 500), "short": ("2021-01-05", 30), "tiny": ("2022-01-01", 3)}
    times = {name: pd.date_range(start, periods=size, freq="7D") for name, (start, size) in spans.items()}
    parts = [pd.DataFrame({"id": name, "date": dates, "y": dates.day}) for name, dates in times.items()]
    data = read(pd.concat([*parts, parts[2].assign(id="void", y=np.nan)]))
    assert {one.name: list(one.times) for one in data.series} == {name: list(t) for name, t in times.items()}
    assert "no values: 'void'" in data.notes[-1].text


def test_spellings_of_a_name_merge_unless_they_share_a_time(read, panel):
    long = panel.melt(var_name="region", ignore_index=False).reset_index()
    long.loc[[0, 45], "region"] = ["na", "ＥＵ."]
    assert_panel(read(long), panel)
    cased = panel.set_axis(["ab", "aB", "Ab"], axis=1)
    assert_panel(read(cased.melt(var_name="id", ignore_index=False)), cased)


def test_a_few_repeats_do_not_split_a_series(read, shop):
    assert len(read(pd.concat([shop, shop[:1].assign(sky="rain", promo=1)])).series) == 1


def test_one_in_each_row(read, panel):
    assert_panel(read(panel.T.rename_axis("name").to_csv()), panel)
    assert_panel(
        read(panel.T.rename_axis("name").to_csv(date_format="%d/%m/%Y", sep=";", decimal=",")), panel
    )
    numbered = panel.T.set_axis([f"V{i}" for i in range(2, 42)], axis=1).rename_axis("V1").to_csv()
    assert_panel(read(numbered), panel, dated=False)
    assert_panel(
        read(pd.read_csv(io.StringIO(numbered), keep_default_na=False).iloc[:, ::-1]), panel, dated=False
    )
    assert_panel(read(numbered, target="eu"), panel[["EU"]], dated=False)


def test_ragged_rows_without_a_header(read):
    data = read("a,1,5,2,7,3,9\nb,4,2\nc,1,5,2,7,3,9,,8\n")
    assert [(series.name, len(series.values)) for series in data.series] == [("a", 6), ("b", 2), ("c", 8)]


def test_years_in_the_header(read):
    data = read("Country,Code,1992,1991,1990\nChad,TD,5,7,6\nPeru,PE,1,4,\n")
    assert [(one.name, one.times[0].year, one.future_times(1)[0].year) for one in data.series] == [
        ("Chad", 1990, 1993),
        ("Peru", 1991, 1993),
    ]


def test_numbered_columns_beside_dates_are_not_steps(read):
    sensors = pd.DataFrame(NOISE[:, :8], DAYS.rename("when")).add_prefix("s")
    assert len(read(sensors.to_csv()).schema.targets) == 8


def test_one_in_each_column(read, panel):
    data = read(panel.assign(promo=[0, 1] * 20), layout="columns", future="promo")
    assert_panel(data, panel)
    assert_array_equal(data.series[2].values[:, 1], [0, 1] * 20)
    many = pd.DataFrame(NOISE, DAYS).add_prefix("meter ")
    assert_panel(read(many), many)
    assert_panel(read(panel, like=read(many).schema), panel)


def test_a_later_file_is_read_like_the_first(read, shop):
    first = read(shop, target="price", missing=-200)
    schema = Schema.from_dict(json.loads(json.dumps(first.schema.to_dict())))
    assert schema == first.schema
    later = shop[:3].rename(columns=str.upper).rename(columns={"DATE": "day"}).iloc[:, ::-1]
    later = later.assign(SKY=["SUN", "hail", "sun"], PROMO=0, PRICE=[1, -200, 2], extra=1)
    data = read(later, like=schema)
    assert data.schema == schema
    assert_array_equal(
        data.series[0].values[:, [0, 2, 3, 4]], [[1, 0, 0, 1], [np.nan, 0, 0, 0], [2, 0, 0, 1]]
    )


def test_a_later_file_may_hold_one_row_or_other_series(read, panel):
    long = panel.melt(var_name="id", ignore_index=False)
    later = read(long[:1].assign(id="new"), like=read(long).schema).series[0]
    assert (later.name, later.future_times(1)[0]) == ("new", DAYS[1])
    assert_panel(read(long, like=read(long[:40]).schema), panel)


def test_a_later_file_that_does_not_fit(read, shop):
    schema = read(shop.assign(date=pd.bdate_range("2024-01-01", periods=40))).schema
    for later, message in [
        (shop.drop(columns="promo"), "no column 'promo'.*trained with"),
        (shop.assign(date=pd.date_range("2024", periods=40, freq="h")), "hourly, but need to be on weekdays"),
        (shop.assign(date=pd.date_range("2024", periods=40, freq="MS")), "monthly, but need"),
        (shop.drop(columns="date"), "without dates"),
        (shop, "2024-01-06 is outside"),
    ]:
        with pytest.raises(InputError, match=message):
            read(later, like=schema)


@pytest.mark.parametrize(
    "damage",
    [
        {"columns": []},
        {"columns": [{"name": "y", "role": "boss"}]},
        {"columns": [{"name": "x", "role": "past"}, {"name": "y", "role": "target"}]},
        {"time": "date"},
        {"frequency": None},
        {"frequency": {"unit": "day", "step": 0}},
        {"frequency": {"unit": "month", "step": 1e300}},
        {"frequency": {"unit": "day", "days": []}},
        {"frequency": {"unit": "second", "timezone": "Mars/Olympus"}},
    ],
)
def test_a_damaged_schema_is_refused(read, shop, damage):
    with pytest.raises(InputError, match="damaged"):
        Schema.from_dict(read(shop).schema.to_dict() | damage)


@pytest.mark.parametrize("summaries", [["Total"], ["Grand Total"], ["Sum", "Average"], ["Total 2018-23"]])
@pytest.mark.parametrize("steps", [range(2018, 2024), [f"2024-0{month}" for month in range(1, 7)]])
def test_the_totals_of_a_pivot_table_are_left_out(read, steps, summaries):
    rows = [["Shop", "Item", *steps, *summaries]]
    for size, labels in enumerate([("N", "tea"), ("N", "cake"), ("S", "tea")], 1):
        rows.append([*labels, *range(size, 7 * size, size), *[21 * size] * len(summaries)])
    rows.append(["Total", "", *range(6, 42, 6), *[126] * len(summaries)])
    data = read("\n".join(",".join(map(str, row)) for row in rows))
    assert_array_equal([one.values[:, 0] for one in data.series], np.outer([1, 2, 3], range(1, 7)))
    assert "cake" in data.series[1].name


def test_the_total_of_a_year_is_no_month(read):
    months = pd.date_range("2020", periods=12, freq="MS").strftime("%b")
    frame = pd.DataFrame(NOISE[:3, :12], pd.Index([2020, 2021, 2022], name="Year"), months)
    (series,) = read(frame.assign(Total=frame.sum(axis=1)).to_csv()).series
    assert_array_equal(series.values[:, 0], NOISE[:3, :12].ravel())


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("kind", [int, str])
def test_an_index_of_years_is_the_time(read, order, kind):
    sales = pd.Series([3, 4, 6, 5, 7.0], [*map(kind, range(2019, 2024))])[::order]
    data = read(sales)
    assert data.schema.targets == ("value",)
    for found in (data, read(sales, data.schema), read(sales.to_frame("sales"))):
        assert found.series[0].times.year.tolist() == [*range(2019, 2024)]
        assert found.series[0].values.tolist() == [[3], [4], [6], [5], [7]]


def test_the_row_numbers_of_a_slice_are_no_years(read, shop):
    assert read(shop.set_axis(range(1980, 2020))).schema == read(shop).schema
