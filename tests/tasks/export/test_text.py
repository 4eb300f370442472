import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import gatework
from examples import suggest_onnx
from gatework.tasks.export.graph import stacked
from gatework.tasks.export.int8 import rounded
from gatework.tasks.text.network import Shape, TextNetwork
from tests.tasks.export.samples import WRITER, Exported, shaken


@cache
def writer(cell, int8=False):
    model = gatework.load(WRITER)
    if cell != "trained":
        torch.manual_seed(0)
        shape = Shape(cell, len(model.alphabet_), 32, 96, layers=2, tied=cell == "lstm")
        model.network_ = shaken(TextNetwork(shape), 0.08)
    return Exported(model, int8=int8)


@pytest.mark.parametrize("cell", ["lstm", "rnn"])
@settings(max_examples=10)
@given(st.lists(st.tuples(*[st.text("春眠不觉晓\n?🙂\0", max_size=40)] * 2), min_size=1, max_size=3))
def test_a_batch_of_texts_in_two_pieces(cell, texts):
    file = writer(cell)
    found = {"next_state": file.blank_state(len(texts))}
    for pieces in zip(*texts, strict=True):
        characters = stacked([np.array([*map(ord, piece)], np.int64) for piece in pieces], -1)
        found = file(characters=characters, state=found["next_state"])
    for row, pieces in enumerate(texts):
        offers = file.model.suggest("".join(pieces), 1000)
        expected = [dict(offers)[character] for character in file.about["alphabet"]]
        np.testing.assert_allclose(found["probabilities"][row], expected, atol=1e-5)
        assert found["prediction"][row] == offers[0].text


def test_the_file_is_standard_and_tells_nothing_of_this_machine():
    for file in (writer("lstm"), writer("lstm", int8=True)):
        proto = onnx.load_from_string(file.content)
        onnx.checker.check_model(proto, full_check=True)
        assert {node.domain for node in proto.graph.node} == {"", "ai.onnx.ml"}
        assert [node.op_type for node in proto.graph.node].count("LSTM") == 2
        assert b".py" not in file.content
        assert file.report.size == len(file.content)


def test_int8_is_far_smaller_and_nearly_the_same():
    full, small = writer("lstm"), writer("lstm", int8=True)
    assert small.report.size < 0.3 * full.report.size
    inputs = {"characters": np.array([[*map(ord, "春眠不觉")]]), "state": full.blank_state(1)}
    assert 0 < np.abs(small(**inputs)["probabilities"] - full(**inputs)["probabilities"]).max() < 0.005
    assert (full.about["int8"], small.about["int8"]) == (False, True)


@given(
    arrays(
        np.float32, array_shapes(min_dims=2, max_side=20, max_dims=3), elements=st.floats(-1e6, 1e6, width=32)
    )
)
@settings(max_examples=30)
def test_rounding_loses_at_most_half_a_step(weight):
    whole, scale = rounded(weight)
    assert (whole.dtype, scale.dtype) == (np.int8, np.float32)
    assert np.abs(whole * scale - weight).max() <= np.abs(weight).max() / 253 + 1e-37


def test_the_example_follows_typing_and_deleting():
    file = writer("trained")
    keyboard = suggest_onnx.Keyboard(file.content)
    for key in "\b春眠晓\b不":
        keyboard.delete() if key == "\b" else keyboard.type(key)
    found, expected = keyboard.suggest(3), file.model.suggest("春眠不", 3)
    assert [text for text, _ in found] == [offer.text for offer in expected]
    assert found[0] == ("觉", pytest.approx(expected[0].probability, abs=1e-5))


def test_the_example_needs_neither_torch_nor_gatework(tmp_path):
    (tmp_path / "m.onnx").write_bytes(writer("trained").content)
    script = "import runpy, sys; sys.modules.update(torch=None, gatework=None, onnx=None); "
    script += f"runpy.run_path({str(Path(suggest_onnx.__file__))!r}, run_name='__main__')"
    command = [sys.executable, "-X", "utf8", "-c", script, tmp_path / "m.onnx", "春眠"]
    lines = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout.splitlines()
    assert [line.split()[:2] for line in lines] == [["'春'", "'眠'"], ["'春眠'", "'不'"]]
