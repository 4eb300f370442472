import copy
import errno
import importlib.metadata
import json
import os
import pickle
import subprocess
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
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
from tests.support.tasks import GOLDEN

EFFORT = int(os.environ.get("GATEWORK_FUZZ", 1))
pytestmark = pytest.mark.filterwarnings("ignore:The model reads", "ignore:Initializing zero-element")


@pytest.fixture
def saved():
    return GOLDEN / "forecast.gw"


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


@pytest.mark.parametrize(
    "leaf", [("shape", "hidden"), ("shape", "patch"), ("framing", "horizon"), ("recipe", "view", "lookback")]
)
@pytest.mark.parametrize("size", [0, 1000, 10**6, 10**15])
def test_absurd_sizes_are_refused(saved, tmp_path, leaf, size):
    with_setting(ModelFile.read(saved), ("design", "fitted", *leaf), size).write(tmp_path / "absurd")
    with pytest.raises(InputError, match="damaged"):
        gatework.load(tmp_path / "absurd")


@settings(max_examples=80)
@given(data=st.data(), value=st.sampled_from([None, -1, 0, 3, 10**12, 0.5, "x", [], {}]))
def test_a_changed_setting_is_refused_or_harmless(tmp_path, data, value):
    file = ModelFile.read(GOLDEN / "forecast.gw")
    used = {key: file.settings[key] for key in ("design", "schema", "options")}
    with_setting(file, data.draw(st.sampled_from(leaves(used))), value).write(tmp_path / "changed")
    try:
        forecast = gatework.load(tmp_path / "changed").predict(GOLDEN / "forecast-input.csv")
    except InputError:
        return
    assert forecast["forecast"].notna().all()


def test_weights_that_are_not_finite_are_refused(saved, tmp_path):
    file = ModelFile.read(saved)
    file.tensors["model/fitted.linear.weight"][0, 0, 0] = torch.nan
    file.write(tmp_path / "nan")
    with pytest.raises(InputError, match="not finite"):
        gatework.load(tmp_path / "nan")


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_previous_file(tmp_path, monkeypatch, fault):
    def fail(_):
        raise fault

    (tmp_path / "model.gw").write_bytes(b"previous")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError if isinstance(fault, OSError) else KeyboardInterrupt):
        gatework.load(GOLDEN / "text.gw").save(tmp_path / "model.gw")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]


def test_a_path_may_start_with_a_tilde_and_the_package_need_not_be_installed(tmp_path, monkeypatch):
    def absent(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.setattr(importlib.metadata, "version", absent)
    gatework.load(GOLDEN / "text.gw").save("~/m.gw")
    assert (tmp_path / "m.gw").exists()
    assert gatework.load("~/m.gw").task == "text"


def tag(model):
    return model.predict(np.ones((50, len(model.model_.scaling.mean))))


MODELS = {
    "forecast.gw": lambda model: model.predict(GOLDEN / "forecast-input.csv"),
    "classify-text.gw": lambda model: model.predict(["good food", ""]),
    "classify-signal.gw": lambda model: model.predict([np.ones((30, 2))]),
    "tag.gw": tag,
    "text.gw": lambda model: model.generate("the", 5) + str(model.evaluate("the cat")),
    "translate.gw": lambda model: model.predict("one two", beam=1),
}
VALUES = [None, True, -1, 0, 3, 10**6, 10**15, 10**30, 0.5, 1e300, "", "x", "gru", [], [10**9], {}]


def with_setting(file, leaf, value):
    place = changed = copy.deepcopy(file.settings)
    for key in leaf[:-1]:
        place = place[key]
    place[leaf[-1]] = value
    return ModelFile(file.task, changed, file.tensors)


def settings_of(file):
    """One or two items stand for each list."""
    return [leaf for leaf in leaves(file.settings) if not any(isinstance(k, int) and k > 1 for k in leaf)]


def use(name, path):
    with suppress(InputError), warnings.catch_warnings(action="ignore"):
        assert MODELS[name](gatework.load(path)) is not None


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=15 * EFFORT)
@given(data=st.data())
def test_a_model_with_any_setting_works_or_is_refused(tmp_path, name, data):
    file = ModelFile.read(GOLDEN / name)
    leaf, value = data.draw(st.sampled_from(settings_of(file))), data.draw(st.sampled_from(VALUES))
    with_setting(file, leaf, value).write(tmp_path / "model")
    use(name, tmp_path / "model")


@settings(max_examples=30 * EFFORT)
@given(st.sampled_from([*MODELS]), st.integers(0, 10**6), st.binary(min_size=1, max_size=8))
def test_a_model_with_any_bytes_works_or_is_refused(tmp_path, name, place, piece):
    data = (GOLDEN / name).read_bytes()
    place %= len(data)
    (tmp_path / "model").write_bytes(data[:place] + piece + data[place + len(piece) :])
    use(name, tmp_path / "model")


def test_opening_a_model_does_not_import_the_compiler():
    files = [*map(str, (Path(__file__).parents[1] / "golden/format-2").glob("*.gw"))]
    code = "import sys, gatework; [*map(gatework.load, sys.argv[1:])]; print('torch._dynamo' in sys.modules)"
    assert files
    assert subprocess.check_output([sys.executable, "-c", code, *files], text=True).strip() == "False"


def test_data_in_the_models_place_is_not_called_damaged(tmp_path):
    (tmp_path / "air.csv").write_text("date,y\n2020-01-01,1\n")
    (tmp_path / "air.json").write_text('{"rows":{"y": [1, 2]}}')
    for path in (tmp_path, *tmp_path.iterdir()):
        with pytest.raises(InputError, match=r"not a Gatework model\. Commands take the model first"):
            gatework.load(path)
