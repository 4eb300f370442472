import copy
import errno
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gatework
from gatework import InputError
from gatework.tasks import model_file
from gatework.tasks.model_file import ModelFile
from gatework.tasks.training.checkpoint import Checkpoint
from tests.tasks.forecast.samples import fit, weekly, weekly_model

pytestmark = pytest.mark.filterwarnings("ignore:The model reads", "ignore:Initializing zero-element")
FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.gw"
    weekly_model().save(path)
    return path


def test_a_loaded_model_is_the_same_model(saved):
    model, loaded = weekly_model(), gatework.load(saved)
    assert loaded.predict(weekly(650)).equals(model.predict(weekly(650)))
    assert loaded.evaluate(weekly(650)) == model.evaluate(weekly(650))
    assert (loaded.backtest_, loaded.history_, loaded.notes_) == (
        model.backtest_,
        model.history_,
        model.notes_,
    )
    assert loaded.get_params() == model.get_params()


def test_a_file_of_format_1_still_forecasts_the_same():
    """Never make these files again: every later release must open them."""
    model, expected = gatework.load(FORMAT_1 / "forecast.gw"), pd.read_csv(FORMAT_1 / "expected.csv")
    forecast = model.predict(FORMAT_1 / "input.csv")
    labels, numbers = ["series", "time", "target"], ["forecast", "lower", "upper"]
    assert forecast[labels].astype(str).equals(expected[labels].astype(str))
    np.testing.assert_allclose(forecast[numbers], expected[numbers], rtol=1e-4)
    assert model.model_.trust > 0  # so the network took part


def test_a_truncated_file_is_refused(saved, tmp_path):
    whole = saved.read_bytes()
    for size in (0, 5, 100, len(whole) // 2, len(whole) - 1):
        (tmp_path / "cut").write_bytes(whole[:size])
        with pytest.raises(InputError, match="damaged"):
            gatework.load(tmp_path / "cut")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda path: None, "no model file"),
        (lambda path: path.write_text("date,y\n2020-01-01,1\n"), "not a Gatework model"),
        (lambda path: path.write_bytes(pickle.dumps(Trap(f"{path}-ran"))), "not a Gatework model"),
        (lambda path: torch.save(Trap(f"{path}-ran"), path), "not a Gatework model"),
        (lambda path: path.write_bytes((2**62).to_bytes(8, "little") + b"{}"), "not a Gatework model"),
        (lambda path: safetensors.torch.save_file({"w": torch.ones(1)}, path), "another program"),
        (lambda path: ModelFile("juggle", {}, {}).write(path), "newer Gatework"),
        (lambda path: Checkpoint(path).put("stage", 1), "--resume"),
    ],
)
def test_a_foreign_file_is_refused_and_runs_nothing(tmp_path, write, words):
    write(tmp_path / "file")
    with pytest.raises(InputError, match=words):
        gatework.load(tmp_path / "file")
    assert not (tmp_path / "file-ran").exists()


def test_a_newer_format_is_refused(tmp_path):
    metadata = {"gatework": json.dumps({"format": model_file.FORMAT + 1})}
    safetensors.torch.save_file({}, tmp_path / "new", metadata)
    with pytest.raises(InputError, match="Upgrade"):
        gatework.load(tmp_path / "new")


def leaves(value, path=()):
    if not isinstance(value, dict | list | tuple):
        return [path]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for key, item in items for leaf in leaves(item, (*path, key))]


def rewrite(source, path, leaf, value):
    file = ModelFile.read(source)
    place = changed = copy.deepcopy(file.settings)
    for key in leaf[:-1]:
        place = place[key]
    place[leaf[-1]] = value
    ModelFile(file.task, changed, file.tensors).write(path)


@pytest.mark.parametrize(
    "leaf", [("shape", "hidden"), ("shape", "patch"), ("framing", "horizon"), ("recipe", "view", "lookback")]
)
@pytest.mark.parametrize("size", [0, 1000, 10**6, 10**15])
def test_absurd_sizes_are_refused(saved, tmp_path, leaf, size):
    rewrite(saved, tmp_path / "absurd", ("blueprint", *leaf), size)
    with pytest.raises(InputError, match="damaged"):
        gatework.load(tmp_path / "absurd")


@settings(max_examples=80)
@given(data=st.data(), value=st.sampled_from([None, -1, 0, 3, 10**12, 0.5, "x", [], {}]))
def test_a_changed_setting_is_refused_or_harmless(tmp_path, data, value):
    settings = ModelFile.read(FORMAT_1 / "forecast.gw").settings
    used = {key: settings[key] for key in ("blueprint", "schema", "options")}
    rewrite(FORMAT_1 / "forecast.gw", tmp_path / "changed", data.draw(st.sampled_from(leaves(used))), value)
    try:
        forecast = gatework.load(tmp_path / "changed").predict(FORMAT_1 / "input.csv")
    except InputError:
        return
    assert forecast["forecast"].notna().all()


def test_weights_that_are_not_finite_are_refused(saved, tmp_path):
    file = ModelFile.read(saved)
    file.tensors["model/linear.weight"][0, 0, 0] = torch.nan
    file.write(tmp_path / "nan")
    with pytest.raises(InputError, match="not finite"):
        gatework.load(tmp_path / "nan")


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_previous_file(tmp_path, monkeypatch, fault):
    def fail(_):
        raise fault

    (tmp_path / "model").write_bytes(b"previous")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError if isinstance(fault, OSError) else KeyboardInterrupt):
        weekly_model().save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]


def test_saving_never_replaces_the_training_data(tmp_path):
    weekly(60).to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(InputError, match="is an input"):
        fit(tmp_path / "data.csv", horizon=np.int64(3), max_time=0.1).save(tmp_path / "data.csv")
