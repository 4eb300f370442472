"""Reading regression data: which columns are what, and that no target leaks into the inputs."""

import numpy as np
import pandas as pd
import pytest

from gatework import InputError
from gatework.data.regression.arrays import as_observations
from gatework.data.regression.reading import read_observations
from gatework.data.regression.types import TargetOptions
from tests.tasks.regress.samples import engines, reviews, river, wave_table


def read(*sources, like=None, with_targets=True, **options):
    return read_observations(sources, TargetOptions(**options), like, with_targets=with_targets)


def test_rows_are_put_in_order_and_the_target_is_no_input():
    table = river(40).sample(frac=1, random_state=0)
    found = read(table, target="Flow")
    assert (found.schema.kind, found.schema.channels) == ("step", ["rain", "temperature"])
    np.testing.assert_array_equal(found.items[0], river(40)[["rain", "temperature"]])
    np.testing.assert_array_equal(found.targets[found.order, 0], table["flow"])


def test_series_attributes_and_several_targets():
    parts = [
        river(30, n).assign(basin=name, area=n + 1, soil=soil)
        for n, (name, soil) in enumerate([("a", "clay"), ("b", "Sand")])
    ]
    table = (
        pd.concat(parts)
        .sort_values("date", kind="stable")
        .assign(level=lambda t: t["flow"].where(t["rain"] > 0))
    )
    found = read(table, target=["flow", "level"])
    assert found.schema.channels == [
        "rain",
        "temperature",
        "area",
        "basin=a",
        "basin=b",
        "soil=clay",
        "soil=sand",
    ]
    assert found.schema.series_channels == [3, 4]
    np.testing.assert_array_equal(found.items[1][7, 2:], [2, 0, 1, 0, 1])
    np.testing.assert_array_equal(found.targets[found.order], table[["flow", "level"]])
    later = read(parts[1].assign(basin="c", soil="SAND").iloc[:, ::-1], like=found.schema, with_targets=False)
    np.testing.assert_array_equal(later.items[0][:, [0, 3, 4, 6]], found.items[1][:, [0, 3, 3, 6]])
    assert any(note.level == "warning" and "'c'" in note.text for note in later.notes)


def test_a_season_is_an_input_only_where_the_target_follows_it():
    table = river(1200)
    assert read(table.assign(flow=table["temperature"]), target="flow").schema.seasons == ()
    weekly = table.assign(flow=table["temperature"] + 9 * (table.index % 7 > 4))
    assert read(weekly, target="flow").schema.seasons == ("week",)


def test_engines_without_a_header(tmp_path):
    table = engines(4)
    table.to_csv(path := tmp_path / "engines.txt", sep=" ", header=False, index=False)
    with pytest.raises(InputError, match=r"--target.*--remaining-life"):
        read(path)
    found = read(path, remaining_life=20)
    assert (found.schema.series, found.schema.time) == (("column 1",), ("column 2",))
    assert found.schema.channels == ["column 3", "column 2"]
    np.testing.assert_array_equal(found.targets[:, 0], table.groupby("unit").cumcount(ascending=False))
    assert read(path, remaining_life=20, series="1", time="2").schema == found.schema


def test_a_later_table_without_a_header_may_lack_the_target(tmp_path):
    table = river(30)[["flow", "rain", "temperature"]]
    table.to_csv(path := tmp_path / "a.csv", header=False, index=False)
    found = read(path, target="first")
    table.iloc[:, 1:].to_csv(path, header=False, index=False)
    np.testing.assert_array_equal(read(path, like=found.schema, with_targets=False).items, found.items)


def test_files_are_series_unless_their_dates_follow_on(tmp_path):
    whole, paths = river(60), [tmp_path / "a.csv", tmp_path / "b.csv"]
    for parts, lengths in (((whole[:25], whole[25:]), [60]), ((whole, whole[:30]), [60, 30])):
        for path, part in zip(paths, parts, strict=True):
            part.to_csv(path, index=False)
        assert [*map(len, read(*paths, target="flow").items)] == lengths
        assert [*map(len, read(tmp_path, target="flow").items)] == lengths


def test_texts_and_the_layouts_of_signals(tmp_path):
    assert read(reviews(20)).schema.targets == ("stars",)
    long = read(wave_table(0), target="height")
    assert (long.schema.kind, long.targets.shape) == ("signal", (30, 1))
    wide = (
        pd.DataFrame(np.random.default_rng(0).normal(size=(9, 20))).add_prefix("x").assign(y=np.arange(9.0))
    )
    assert (read(wide).items[0].shape, read(wide, per="step").items[0].shape) == ((20, 1), (9, 20))
    (path := tmp_path / "a.ts").write_text("@problemName a\n@targetLabel true\n@data\n1,2,3:0.5\n4,5:1.10\n")
    assert read(path).targets.tolist() == [[0.5], [1.1]]
    (folder := tmp_path / "essays").mkdir()
    for name in "abc":
        (folder / f"{name}.txt").write_text(f"An essay on the letter {name}.")
    (folder / "targets.csv").write_text("file,mark\nb.txt,2.5\na.txt,1\nc.txt,4\n")
    assert read(folder, target="mark").targets.tolist() == [[1], [2.5], [4]]


@pytest.mark.parametrize(
    ("X", "y", "kind", "rows"),
    [
        (np.ones((30, 3)), np.ones(30), "step", 30),
        (np.ones((30, 40)), np.ones(30), "signal", 30),
        (np.ones((5, 9, 2)), np.ones((5, 9)), "step", 45),
        (np.ones((5, 9, 2)), np.ones((5, 2)), "signal", 5),
        ([np.ones(4), np.ones(6)], [np.ones(4), np.ones(6)], "step", 10),
        (["a b", "c"], [1, None], "text", 2),
    ],
)
def test_the_shapes_of_arrays_say_what_gets_a_number(X, y, kind, rows):
    found = as_observations(X, y, None, None)
    assert (found.schema.kind, len(found.targets)) == (kind, rows)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (river(30), {}, "--target"),
        (river(30), {"target": "flo"}, "Did you mean 'flow'"),
        (river(30).assign(flow="high"), {"target": "flow"}, "where a number is needed"),
        (river(30), {"target": "flow", "channels": ["rain", "flow"]}, "is a target"),
        (river(30)[["date", "flow"]], {"target": "flow"}, "forecast"),
        (river(30), {"remaining_life": 125}, "several series"),
        (river(30), {"remaining_life": -1}, "cannot be"),
    ],
)
def test_mistakes_are_named(table, options, message):
    with pytest.raises(InputError, match=message):
        read(table, **options)


def test_another_spacing_is_refused_and_a_copy_of_the_target_is_named():
    table = river(60).assign(litres=lambda table: 1000 * table["flow"])
    found = read(table, target="flow")
    assert any(note.text.startswith("'litres' looks like 'flow'") for note in found.notes)
    with pytest.raises(InputError, match="1 day apart, and these are 7 days"):
        read(table[::7], like=found.schema, with_targets=False)


def test_a_second_file_gives_the_life_that_is_left():
    table, left = engines(3), pd.DataFrame({"left": [5, 0, 9]})
    found = read(table, left, remaining_life=99)
    expected = table.groupby("unit").cumcount(ascending=False) + left["left"].to_numpy()[table["unit"] - 1]
    np.testing.assert_array_equal(found.targets[:, 0], expected)
    later = read(table, left, like=found.schema, remaining_life=99).targets[:, 0]
    np.testing.assert_array_equal(later, expected.where(table["unit"].diff(-1) != 0))
    with pytest.raises(InputError, match="2 rows for 3 series"):
        read(table, left[:2], remaining_life=99)
    assert np.array_equal(read(left, table, remaining_life=99).targets, found.targets)
    with pytest.raises(InputError, match="not in order of their numbers"):
        read(table.sort_values("unit", ascending=False, kind="stable"), left, remaining_life=99)


def test_months_that_cannot_be_read_are_not_taken_for_row_order():
    names = [f"{month} {year}" for year in range(1969, 1959, -1) for month in ("Dezember", "Juli", "März")]
    table = pd.DataFrame({"Monat": names, "rain": np.sin(np.arange(30)), "flow": np.cos(np.arange(30))})
    with pytest.raises(InputError, match="'Dezember 1969', which is not a date"):
        read(table, target="flow")
    assert len(read(table, target="flow", time="none").items[0]) == 30
    trained = read(table.drop(columns="Monat"), target="flow").schema
    with pytest.raises(InputError, match="'Dezember 1969', which is not a date"):
        read(table, like=trained)
