"""Slips that would lose a file, or give a wrong answer without a word."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gatework
from gatework.data.series import SeriesOptions, read_series


def test_a_result_never_replaces_a_model_nor_a_model_a_table(run):
    Path("sales.csv").write_text("value\n" + "\n".join(map(str, range(60))))
    run("train", "forecast", "sales.csv", "--horizon", 2, "--model", "a.gw", "--max-time", 0.1)
    shutil.copy("a.gw", "b.gw")
    shutil.copy("sales.csv", "other.csv")
    for command in ("predict", "inspect"):
        assert "is a Gatework model" in run(command, "a.gw", "sales.csv", "--out", "b.gw", status=2)
    assert "data file" in run(
        "train", "forecast", "sales.csv", "--horizon", 2, "--model", "other.csv", status=2
    )
    assert Path("b.gw").read_bytes() == Path("a.gw").read_bytes()
    assert Path("other.csv").read_text() == Path("sales.csv").read_text()


def test_a_page_never_replaces_part_of_a_record(run):
    Path("100.hea").write_text("100 1 360 2\n100.dat 16 200 16 0 0 0 0 MLII\n")
    Path("100.dat").write_bytes(bytes(4))
    assert "is an input" in run("compare", "tag", "100", "--out", "100.dat", status=2)


def test_a_lone_wild_value_is_pointed_out():
    values = np.append(100 + np.arange(60) % 50, 14400)
    assert "Check the value 14400" in read_series(pd.DataFrame({"v": values}), SeriesOptions()).notes[-1]
    assert "Check" not in " ".join(read_series(pd.DataFrame({"v": values[:-1]}), SeriesOptions()).notes)


def test_points_that_may_set_off_thousands_are_not_taken_for_decimals(tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text(
        "Datum,Umsatz\n" + "".join(f"{n + 10}.01.2024,{['985', '1.008'][n % 2]}\n" for n in range(20))
    )
    with pytest.raises(gatework.InputError, match="--decimal"):
        read_series(path, SeriesOptions())
    assert read_series(path, SeriesOptions(decimal=",")).series[0].values[1] == 1008


def test_dates_that_cannot_be_read_are_not_replaced_by_row_order():
    frame = pd.DataFrame({"Month": [f"FY23 P{n}" for n in range(12, 0, -1)], "v": np.arange(12.0) ** 2})
    with pytest.raises(gatework.InputError, match="--time"):
        read_series(frame, SeriesOptions())
    assert len(read_series(frame, SeriesOptions(time="none")).series[0].values) == 12


def test_a_tagger_matches_channels_by_name_in_a_stream_too():
    wave = np.sin(np.arange(600) / 20)
    frame = pd.DataFrame({"ax": wave, "ay": -wave, "label": np.where(wave > 0, "up", "down")})
    model = gatework.Tagger(epochs=20).fit(frame)
    swapped = frame[["ay", "ax"]]
    streamed = np.concatenate(list(model.stream([swapped[:250], swapped[250:]])))
    assert streamed.tolist() == model.predict(frame).tolist()
