"""Slips that would lose a file, or give a wrong answer without a word."""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gatework
from gatework.base.overwriting import is_result
from gatework.cli import main
from gatework.data.series import SeriesOptions, read_series
from gatework.experiments import comparison
from gatework.tasks.model_file import ModelFile
from gatework.tasks.training.checkpoint import Checkpoint
from tests.support.tasks import GOLDEN
from tests.tasks.text.samples import lines

TRAIN = ["train", "text", "book.txt", "--model", "m.gw", "--hidden-size", "8", "--epochs", "1"]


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
    assert "Check the value 14400" in read_series(pd.DataFrame({"v": values}), SeriesOptions()).notes[-1].text
    assert "Check" not in str(read_series(pd.DataFrame({"v": values[:-1]}), SeriesOptions()).notes)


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


@pytest.mark.parametrize(
    "command",
    [
        ("forecast", "--horizon", 2, "--report", "jan.csv", "feb.csv"),
        ("forecast", "--horizon", 2, "--out", "jan.csv", "feb.csv"),
        ("forecast", "--horizon", 2, "--model", "notes", "feb.csv"),
        ("export", GOLDEN / "text.gw", "--out", "jan.csv"),
        ("gradients", "--out", "notes"),
        ("predict", GOLDEN / "tag.gw", "feb.csv", "--out", "jan.csv"),
        ("predict", GOLDEN / "text.gw", "notes", "--out", "jan.csv"),
        ("predict", GOLDEN / "translate.gw", "notes", "--out", "pairs.txt"),
        ("predict", GOLDEN / "translate.gw", "pairs.txt", "--out", "notes"),
        ("predict", GOLDEN / "text.gw", "pairs.txt", "--out", "notes"),
    ],
)
def test_an_output_replaces_only_a_file_of_its_own_kind(run, command):
    files = {"jan.csv": "x\n1\n2\n", "feb.csv": "x\n3\n4\n", "notes": "mine\n", "pairs.txt": "one\tun\n"}
    for name, text in files.items():
        Path(name).write_text(text)
    assert "may be a data file" in run(*command, status=2)
    assert {path.name: path.read_text() for path in Path().iterdir()} == files


def test_a_signal_file_with_a_name_of_its_own_is_an_input(run):
    Path("100.hea").write_text("100 1 360 2\nlead.html 16 200 16 0 0 0 0 MLII\n")
    Path("lead.html").write_bytes(bytes(4))
    assert "is an input" in run("inspect", GOLDEN / "tag.gw", "100", "--out", "lead.html", status=2)


@pytest.mark.parametrize(
    "command",
    [
        ("train", "tag", "a.csv", "--model", "m", "--label", "a", "--label=b"),
        ("train", "tag", "a.csv", "--model", "m", "--events", "--steps"),
        ("forecast", "a.csv", "--horizon", 1, "--horizon", 2),
        ("predict", GOLDEN / "text.gw", "a.csv", "--out", "a", "--out", "b"),
        ("compare", "translate", "a.csv", "--target", "a", "--target", "b"),  # a forecaster takes several
    ],
)
def test_a_repeated_option_is_refused(run, command):
    assert "more than once" in run(*command, status=2)


def test_starting_afresh_keeps_and_names_earlier_checkpoints(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("book.txt").write_text(lines(20), "utf-8")
    for number in (1, 2):
        Checkpoint("m.gw.checkpoint", f"run {number}").put("stage", 1)
        with pytest.raises(SystemExit):
            main(TRAIN)
        assert f"kept as m.gw.checkpoint.{number}" in capsys.readouterr().err
    assert [ModelFile.read(f"m.gw.checkpoint.{n}").settings["fingerprint"] for n in (1, 2)] == [
        "run 1",
        "run 2",
    ]


def test_lines_replace_an_earlier_result_until_it_is_edited(run):
    command, out = ("predict", GOLDEN / "translate.gw", "in.txt", "--out", "out.txt"), Path("out.txt")
    for size in (1, 2):
        Path("in.txt").write_text("one\n" * size)
        run(*command)
        assert out.read_bytes().count(b"\n") == size
    out.write_bytes(edited := out.read_bytes() + b"mine\n")
    assert "may be a data file" in run(*command, status=2)
    assert out.read_bytes() == edited


def test_from_goes_on_with_a_model_of_the_same_task(run):
    Path("book.txt").write_text("один два три\n" * 40, "utf-8")
    shutil.copy(GOLDEN / "text.gw", "m.gw")
    run("train", "text", "book.txt", "--from", "m.gw", "--model", "m.gw", "--epochs", 60)
    model = gatework.load("m.gw")
    assert model.alphabet_.characters.startswith(gatework.load(GOLDEN / "text.gw").alphabet_.characters)
    assert model.predict("один д") == "ва три"
    Path("new.txt").write_text("один\n", "utf-8")
    assert "training data" in run("predict", "m.gw", "new.txt", "--out", "book.txt", status=2)
    assert "cannot change" in run(*TRAIN, "--from", "m.gw", status=2)
    assert "not for text" in run(*TRAIN, "--from", GOLDEN / "tag.gw", status=2)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_stream_loses_no_model_and_shows_no_traceback(tmp_path):
    (tmp_path / "book.txt").write_text(lines(20), "utf-8")
    program = [sys.executable, "-m", "gatework"]
    with open("/dev/full", "w") as full:
        subprocess.run([*program, *TRAIN], cwd=tmp_path, stderr=full, check=True)
        done = subprocess.run(
            [*program, "evaluate", "m.gw", "book.txt"],
            cwd=tmp_path,
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("Error: Cannot write to standard output")


@pytest.mark.parametrize("encoding", ["cp1252", "gbk", None])
def test_a_narrow_or_closed_console(tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("text,label\n" + "好 🙂 ñ,好🙂\n差 ß,Ωß\n" * 10, "utf-8")
    for command in (
        "train classify a.csv --model m --epochs 1 --members 1",
        "evaluate m a.csv",
        "inspect m a.csv",
        "predict m a.csv",
    ):
        for name in ("stdout", "stderr"):
            monkeypatch.setattr(sys, name, encoding and io.TextIOWrapper(io.BytesIO(), encoding))
        with pytest.raises(SystemExit) as end:
            main(command.split())
        assert not end.value.code
    assert not encoding or "好🙂" in sys.stdout.buffer.getvalue().decode()


def test_predictions_keep_ids_and_times(run):
    Path("ids.csv").write_text("id,text\n007,good\n008,\n010,bad\n")
    table = pd.read_csv(io.StringIO(run("predict", GOLDEN / "classify-text.gw", "ids.csv")), dtype=str)
    assert table["id"].tolist() == ["007", "008", "010"]
    times = pd.date_range("2024-01-01", periods=50, freq="min").astype(str)[::-1]
    pd.DataFrame({"date": times, "x": np.sin(np.arange(50))}).to_csv("room.csv", index=False)
    table = pd.read_csv(io.StringIO(run("predict", GOLDEN / "tag.gw", "room.csv")))
    assert table["date"].tolist() == times.tolist()
    assert table["step"].tolist() == list(reversed(range(50)))


def test_a_comparison_measures_memory_without_the_resource_module(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "resource", None)
    (tmp_path / "book.txt").write_text(lines(20), "utf-8")
    for _ in range(2):  # the second run adds nothing to the process's peak
        trial = comparison._trial(
            gatework.LanguageModel(hidden_size=8, epochs=1), [tmp_path / "book.txt"], {}
        )
        assert trial.memory > 4 * trial.parameters
        assert trial.steps_per_second > 0


@pytest.mark.parametrize(
    "use",
    [
        lambda load, text: load("classify-text").predict(["good", text]),
        lambda load, text: load("translate").predict(["one two.", text]),
        lambda load, text: load("text").generate(text, 1),
        lambda load, text: load("text").suggest(text),
        lambda load, text: load("text").evaluate(text),
    ],
)
def test_an_unseen_script_is_pointed_out(use):
    def load(name):
        return gatework.load(GOLDEN / f"{name}.gw")

    with pytest.warns(UserWarning, match="not trained on the script .* 'очень хорошо'"):
        use(load, "очень хорошо")
    with warnings.catch_warnings(action="error", category=UserWarning):
        use(load, "one good café")


def test_a_forecast_can_be_repeated_within_its_folder_but_spares_an_annotated_one(run):
    Path("sales.csv").write_text("value\n3\n5\n4\n6\n")
    command = ("forecast", ".", "--horizon", 2, "--model", "m.gw", "--report", "r.html", "--out")
    run(*command, "out.csv")
    first = Path("out.csv").read_text()
    run(*command, "out.csv")
    assert Path("out.csv").read_text() == first
    pd.read_csv("out.csv").assign(comment="mine").to_csv("out.csv", index=False)
    assert "data file" in run("predict", "m.gw", "sales.csv", "--out", "out.csv", status=2)
    assert "name it out.csv" in run("predict", "m.gw", "sales.csv", "--out", "out.xlsx", status=2)


@pytest.mark.parametrize(
    ("header", "ours"),
    [
        ('id,prediction,confidence,p(a),"p(b, c)",text', True),
        ("date,prediction(x),lower(x),upper(x),prediction(y),lower(y),upper(y)", True),
        ("date,step,prediction", True),
        ("id,prediction,notes", False),
        ("id,prediction,confidence,text,checked", False),
        ("id,text", False),
    ],
)
def test_a_table_of_predictions_is_known_by_its_whole_header(header, ours):
    assert is_result(f"{header}\n1,2\n".encode()) == ours


@pytest.mark.filterwarnings("ignore:Time ran out", "ignore:The model is no better")
def test_a_channel_in_another_unit_is_pointed_out():
    x, y = np.random.default_rng(0).normal(size=(20, 30, 2)), np.arange(20) % 2
    classifier = gatework.Classifier(members=1, epochs=1).fit(x, y)
    tagger = gatework.Tagger(epochs=1).fit(x.reshape(-1, 2), y.repeat(30))
    for model, data in ((classifier, x), (tagger, x.reshape(-1, 2))):
        with pytest.warns(UserWarning, match="Channel 2 mostly lies far"):
            model.predict(data * [1, 1000])
        with warnings.catch_warnings(action="error", category=UserWarning):
            model.predict(data * [1, 2])


def test_standard_output_may_be_any_text_stream(run):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        run("predict", GOLDEN / "tag.gw", GOLDEN / "tag-input.csv")
    assert "prediction" in printed.getvalue().splitlines()[0]


def test_a_column_added_before_the_predictions_is_kept(run):
    folder = GOLDEN.with_name("format-2")
    arguments = "predict", folder / "regress-steps.gw", folder / "regress-steps-input.csv", "--out", "r.csv"
    for _ in range(2):
        run(*arguments)
    table = pd.read_csv("r.csv")
    table.insert(table.columns.get_loc("prediction"), "observed", 9.9)
    table.to_csv("r.csv", index=False)
    assert "erase its column 'observed'" in run(*arguments, status=2)
    assert "observed" in pd.read_csv("r.csv")


def test_a_users_own_page_or_onnx_file_is_kept(run):
    for name, command in [("a.html", ["gradients"]), ("a.onnx", ["export", GOLDEN / "text.gw"])]:
        Path(name).write_text("<!doctype html><p>mine")
        assert "by Gatework" in run(*command, "--out", name, status=2)
        assert Path(name).read_text().endswith("mine")
