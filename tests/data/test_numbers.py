"""Numbers in their many spellings, and values that are missing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gatework.base.errors import InputError

nan = np.nan


def table(cells, separator=";"):
    return f"t{separator}y\n" + "".join(f'{i}{separator}"{cell}"\n' for i, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2", "-0,25"], [1.5, 2, -0.25]),
        (["1.234,5", "1.000", "12"], [1234.5, 1000, 12]),
        (["1,234.5", "1,000", "12"], [1234.5, 1000, 12]),
        (["1.234.567", "1.000"], [1234567, 1000]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1\xa0234,5", "1\u202f000"], [1234.5, 1000]),
        (["1'234.5", "1’000"], [1234.5, 1000]),
        (["12,34,567", "1,000"], [1234567, 1000]),
        (["−3", "(4.5)", "6-", "+7"], [-3, -4.5, -6, 7]),
        (["$1,200.50", "-$3", "($4)", "0"], [1200.5, -3, -4, 0]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["86 %", "7%"], [86, 7]),
        (["5 km/h", "6 km/h"], [5, 6]),
        (["1,5E+3", "2e-1"], [1500, 0.2]),
        (["１２", " 3 "], [12, 3]),
        (["1", "", "NA", "None", "?", "#DIV/0!", "inf", "-", "2"], [1, *[nan] * 7, 2]),
    ],
)
def test_spellings(read, cells, expected):
    assert_array_equal(read(table(cells)).series[0].values[:, 0], expected)


@pytest.mark.parametrize(
    ("cell", "with_point", "with_comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)]
)
def test_a_mark_that_could_be_either_needs_the_option(read, cell, with_point, with_comma):
    text = table(["987", cell])
    with pytest.raises(InputError, match=f"Row 3 of column 'y' holds '{cell}'.*--decimal"):
        read(text)
    assert read(text, decimal=".").series[0].values[1, 0] == with_point
    assert read(text, decimal=",").series[0].values[1, 0] == with_comma
    assert read(table(["2", cell], ",")).series[0].values[1, 0] == with_point


def test_hundreds_beside_a_mark_in_a_comma_separated_file(read):
    assert read(table(["987", "1,234"], ",")).series[0].values[1, 0] == 1234
    with pytest.raises(InputError, match="--decimal"):
        read(table(["987", "1.234"], ","))


@pytest.mark.parametrize("separator", ";\t")
def test_another_column_settles_the_mark(read, separator):
    text = "a;b\n1.234;2,5\n987;3\n".replace(";", separator)
    assert_array_equal(read(text).series[0].values, [[1234, 2.5], [987, 3]])


def test_true_numbers_beside_text_keep_their_point(read):
    frame = pd.DataFrame({"y": [1.234, "2,5", "n/a", 4]})
    assert_array_equal(read(frame).series[0].values[:, 0], [1.234, 2.5, nan, 4])


@pytest.mark.parametrize("odd", ["about 3", "5k", "1.2.3", "<0.1"])
def test_a_stray_cell_is_named_and_can_be_called_missing(read, odd):
    text = table(["1.5", odd, "2", "3"])
    with pytest.raises(InputError, match=f"Row 3 of column 'y' holds '{odd}'.*--missing"):
        read(text)
    assert_array_equal(read(text, missing=odd).series[0].values[:, 0], [1.5, nan, 2, 3])


def test_a_stray_cell_costs_only_an_unnamed_covariate(read):
    data = read("y,x\n1,5\n2,oops\n4,6\n", target="y")
    assert data.schema.past == ()
    assert "row 3 of column 'x' holds 'oops'" in " ".join(map(str, data.notes))


@pytest.mark.parametrize("code", [-200, 0, 9999])
def test_a_suspect_code_is_pointed_out_and_can_be_named(read, code):
    values = 50 + np.random.default_rng(0).normal(size=200)
    values[[10, 11, 90]] = code
    frame = pd.DataFrame({"y": values})
    assert f"--missing {code}" in read(frame).notes[-1].text
    named = read(frame, missing=code)
    assert np.flatnonzero(np.isnan(named.series[0].values)).tolist() == [10, 11, 90]
    assert "--missing" not in " ".join(map(str, named.notes))


def test_ordinary_zeros_are_not_suspect(read):
    counts = pd.DataFrame({"y": np.random.default_rng(0).poisson(4, 500)})
    assert "--missing" not in " ".join(map(str, read(counts).notes))


def test_a_code_of_zero_spares_the_ordinary_zeros_of_covariates(read):
    text = "close,open,holiday\n5,4,0\n0,0,1\n6,7,0\n"
    assert_array_equal(
        read(text, target="close", missing=0).series[0].values, [[5, 4, 0], [nan, nan, 1], [6, 7, 0]]
    )


def test_a_code_for_one_column(read):
    values = read("a,b\n3,9\n9,4\n5,5\n", missing="A=9").series[0].values
    assert_array_equal(values, [[3, 9], [nan, 4], [5, 5]])


def test_large_values_keep_their_increments(read):
    values = read("y\n" + "".join(f"{10**9 + i}\n" for i in range(1, 101))).series[0].values
    assert_array_equal(values[:, 0], 1e9 + np.arange(1, 101))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.54M", "891.6K", "12", "1.1B"], [1_540_000, 891_600, 12, 1_100_000_000]),
        (["1.1M", "2M"], [1_100_000, 2_000_000]),
        (["$1.5m", "$800k", "-$2bn"], [1_500_000, 800_000, -2e9]),
        (["300 K", "301 K"], [300, 301]),
        (["5m", "6m"], [5, 6]),
    ],
)
def test_thousands_and_millions_are_multiplied_out(read, cells, expected):
    assert_array_equal(read(table(cells)).series[0].values[:, 0], expected)


@pytest.mark.parametrize(
    ("cells", "odd"),
    [
        (["100", "120", "€90", "¥9000"], "¥9000"),
        (["$1", "€2", "£3", "¥4"], "€2"),
        (["0.5", "0.25", "50%"], "50%"),
        (["50%", "0.5", "25%"], "0.5"),
    ],
)
def test_mixed_units_are_refused(read, cells, odd):
    with pytest.raises(InputError, match=f"holds '{odd}', which is not a number like the others"):
        read(table(cells))
