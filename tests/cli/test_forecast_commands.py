import errno
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gatework
from gatework.cli import main, terminal
from gatework.cli.terminal import TerminalProgress
from tests.tasks.forecast.samples import weekly, weekly_model

TRAIN = "train forecast data.csv --horizon 7 --model model.gw"
KILL_WHILE_TRAINING = """
import os, signal
from gatework.cli import main
from gatework.cli.terminal import TerminalProgress
from gatework.tasks.training import loop
loop.CHECKPOINT_SECONDS = 0
def advance(self, stage, done, detail=""):
    if "step 9," in detail:
        os.kill(os.getpid(), signal.SIGKILL)
TerminalProgress.advance = advance
main()
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command beside data.csv, checks its exit status, and returns its output and its errors."""
    monkeypatch.chdir(tmp_path)
    weekly(600).to_csv("data.csv", index=False)

    def run(command, status=0):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return output

    return run


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gatework", "forecast", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "--horizon" in result.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pandas", "rich"}


def test_forecast_predict_and_evaluate(run):
    output = run("forecast data.csv --horizon 7 --model model.gw --report page.html")
    forecast, expected = pd.read_csv(io.StringIO(output.out)), weekly_model().predict("data.csv")
    assert list(forecast) == list(expected)
    np.testing.assert_allclose(forecast["forecast"], expected["forecast"], rtol=1e-4)
    assert all(words in output.err for words in ("600 steps, daily", "LSTM runs on", "Last value", "beats"))
    assert sorted(os.listdir()) == ["data.csv", "model.gw", "page.html"]

    assert run("predict model.gw data.csv --out out.csv").out == ""
    assert Path("out.csv").read_text() == output.out
    wider = pd.read_csv(io.StringIO(run("predict model.gw data.csv --level 95").out))
    assert (wider["upper"] > forecast["upper"]).all()

    weekly(700).to_csv("later.csv", index=False)
    scores = json.loads(run("evaluate model.gw later.csv --json").out)
    assert scores["forecasts"] == 94
    assert scores["targets"]["y"]["methods"]["model"]["mae"] < 1
    output = run("evaluate model.gw data.csv")
    assert "trained on these rows" in output.err
    assert "Seasonal naive (7)" in output.out


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("forecast absent.csv --horizon 3", "absent.csv"),
        ("forecast data.csv --horizon 3 --target sales", "sales"),
        ("forecast data.csv", "--horizon"),
        ("forecast data.csv --horizon 3 --resume", "--model"),
        ("forecast data.csv --horizon 3 --out data.csv", "is an input"),
        ("forecast data.csv --horizon 3 --report link.csv", "is an input"),
        ("forecast data.csv --horizon 3 --out same --model ./same", "two results"),
        ("forecast data.csv --horizon 3 --out absent/out.csv", "folder"),
        ("train forecast data.csv --horizon 3 --model data.csv", "is an input"),
        ("predict data.csv data.csv", "not a Gatework model"),
        ("predict model.gw data.csv --out model.gw", "is an input"),
        ("evaluate absent.gw data.csv", "no model file"),
    ],
)
def test_a_mistake_gets_a_message_before_any_training(run, command, words):
    os.link("data.csv", "link.csv")
    before = Path("data.csv").read_bytes()
    output = run(command, status=2)
    assert words in output.err
    assert "Training" not in output.err
    assert output.out == ""
    assert Path("data.csv").read_bytes() == before


def test_hostile_names_stay_text(run):
    weekly(80).rename(columns={"y": "=1+1[/bold]\x1b[2J"}).to_csv("data.csv", index=False)
    output = run("forecast data.csv --horizon 2 --max-time 0.2")
    assert output.out.splitlines()[1].split(",")[1].startswith("'=1+1")
    assert "=1+1[/bold]" in output.err
    assert "\x1b" not in output.err


def press_ctrl_c(run, monkeypatch):
    def advance(self, stage, done, detail=""):
        if "step 30," in detail:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(TerminalProgress, "advance", advance)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    assert "--resume" in run(TRAIN, status=130).err
    signal.signal(signal.SIGINT, previous)


def kill(run, monkeypatch):
    result = subprocess.run([sys.executable, "-c", KILL_WHILE_TRAINING, *TRAIN.split()], capture_output=True)
    assert result.returncode == -signal.SIGKILL


def fill_the_disk(run, monkeypatch):
    def replace(draft, target, replace=os.replace):
        if Path(target).name == "model.gw":
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(draft, target)

    monkeypatch.setattr(os, "replace", replace)
    assert "No space left" in run(TRAIN, status=2).err


@pytest.mark.parametrize("accident", [press_ctrl_c, kill, fill_the_disk])
def test_an_accident_keeps_the_previous_model_and_resume_goes_on(run, accident):
    Path("model.gw").write_bytes(b"previous")
    with pytest.MonkeyPatch.context() as patch:
        accident(run, patch)
    assert Path("model.gw").read_bytes() == b"previous"
    assert "other options" in run(f"{TRAIN} --resume --seed 5", status=2).err
    assert "Resuming" in run(f"{TRAIN} --resume").err
    assert sorted(os.listdir()) == ["data.csv", "model.gw"]
    history = gatework.load("model.gw").history_
    assert history.validation == pytest.approx(weekly_model().history_.validation, rel=1e-4)


@pytest.mark.parametrize("on_terminal", [True, False])
def test_progress_shows_the_time_left(monkeypatch, on_terminal):
    screen = terminal.Console(file=io.StringIO(), force_terminal=on_terminal, width=100, _environ={})
    monkeypatch.setattr(terminal.errors, "__dict__", screen.__dict__)
    monkeypatch.setattr(terminal, "LOG_SECONDS", 0)
    with TerminalProgress() as progress:
        progress.advance("Training", 0.5, "step 50")
    assert all(words in screen.file.getvalue() for words in ("Training", "50%", "left", "step 50"))


def test_running_out_of_time_is_said_once(run):
    assert run("forecast data.csv --horizon 7 --max-time 0.000001").err.count("Time ran out") == 1
