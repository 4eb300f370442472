import copy
import re
import unicodedata
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec import structs
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import gatework
from gatework.tasks.classify.model import Ensemble
from gatework.tasks.classify.networks import Block
from gatework.tasks.export.graph import stacked
from gatework.tasks.tag.network import TagNetwork
from tests.support.tasks import GOLDEN
from tests.tasks.classify.samples import FILLER, signals
from tests.tasks.export.samples import Exported, shaken
from tests.tasks.tag.samples import beats


@cache
def classifier(kind):
    """With two networks of random weights, so that neither one nor the n-grams decide alone."""
    torch.manual_seed(0)
    model = gatework.load(GOLDEN / f"classify-{kind}.gw")
    changes = {"blocks": (Block(9, 2, 2), Block(5, 1, 4))} if kind == "signal" else {"cell": "gru"}
    network = shaken(Ensemble(structs.replace(model.model_.network.shape, **changes), 2), 0.5)
    network.gain.fill_(0.7)
    model.model_ = replace(model.model_, network=network)
    if kind == "text":
        model.model_.ngrams.weight[:] = np.random.default_rng(0).normal(size=model.model_.ngrams.weight.shape)
    return Exported(model)


@cache
def tagger(events):
    model = gatework.load(GOLDEN / "tag.gw")
    if not events:
        torch.manual_seed(0)
        shape = structs.replace(model.model_.network.shape, cell="rnn", frame=1, layers=1)
        model.model_ = replace(model.model_, network=shaken(TagNetwork(shape), 0.1), events=None)
    return Exported(copy.deepcopy(model))


WORDS = st.sampled_from([*FILLER, "but", "好", "差", "ＦＯＯＤ", "unheard", "\0", "🙂"])


@settings(max_examples=25)
@given(st.lists(st.lists(WORDS, max_size=30).map(" ".join) | st.text(), min_size=1, max_size=4))
@example([""])
@example(["好 " * 200 + "差 but " * 300 + "the shop " * 100, "好"])
def test_texts_split_by_the_manuals_recipe(texts):
    file = classifier("text")
    folded = [unicodedata.normalize("NFKC", text).casefold().replace("’", "'") for text in texts]
    rows = [np.array(re.findall(file.about["token_pattern"], text), object) for text in folded]
    found = file(tokens=stacked(rows, ""))
    np.testing.assert_allclose(found["probabilities"], file.model.predict_proba(texts), atol=1e-5)
    assert found["prediction"].tolist() == file.model.predict(texts).tolist()


@settings(max_examples=15)
@given(sizes=st.lists(st.integers(1, 300), min_size=1, max_size=4), gaps=st.sampled_from([0, 0.2, 0.9]))
def test_raw_signals_of_any_length_with_gaps(sizes, gaps):
    file, random = classifier("signal"), np.random.default_rng(sizes)
    items = [np.resize(item, (size, 2)) for item, size in zip(signals(len(sizes))[0], sizes, strict=True)]
    for item in items:
        item[random.random(item.shape) < gaps] = random.choice([np.nan, np.inf, 1e300])
    found = file(signals=stacked(items, np.nan))
    np.testing.assert_allclose(found["probabilities"], file.model.predict_proba(items), atol=1e-3)
    assert file.about["classes"] == [0, 1]
    assert found["prediction"].tolist() == [*map(str, found["probabilities"].argmax(1))]


@pytest.mark.parametrize("events", [True, False])
@settings(max_examples=6)
@given(sizes=st.lists(st.integers(1, 600), min_size=1, max_size=3), frames=st.sampled_from([3, 50, 1000]))
@example(sizes=[600, 97], frames=1)
def test_a_stream_in_blocks_gives_the_whole_recordings_labels(events, sizes, frames):
    file = tagger(events)
    items = [beats(600, seed)[0][:size, None] for seed, size in enumerate(sizes)]
    items[0][:2] = items[0][30:35] = np.nan
    block, state, results = frames * file.about["frame"], file.blank_state(len(items)), []
    padded = np.pad(stacked(items, 7.0), ((0, 0), (0, file.about["delay"] + block), (0, 0)))
    for start in range(0, max(sizes) + file.about["delay"], block):
        results.append(
            file(signals=padded[:, start : start + block], lengths=np.array(sizes) - start, state=state)
        )
        state = results[-1].pop("next_state")
    found = {name: np.concatenate([result[name] for result in results], 1) for name in results[0]}
    for row, (item, valid) in enumerate(zip(items, found["valid"], strict=True)):
        assert np.flatnonzero(valid).tolist() == [
            *range(file.about["delay"], file.about["delay"] + len(item))
        ]
        assert found["prediction"][row, valid].tolist() == file.model.predict(item).tolist()
        np.testing.assert_allclose(
            found["probabilities"][row, valid], file.model.predict_proba(item), atol=1e-4
        )
        confidence = np.concatenate([each for _, each in file.model.model_.tags([item])])
        np.testing.assert_allclose(found["confidence"][row, valid], confidence, atol=1e-4)
    if events and sizes[0] == 600:
        assert {*found["prediction"][0]} == {"", "N", "V"}


def test_a_block_that_is_not_whole_frames_fails():
    file = tagger(True)
    steps = 5 * file.about["frame"] + 1
    with pytest.raises((Fail, InvalidArgument, RuntimeException)):
        file(signals=np.zeros((1, steps, 1)), lengths=np.array([steps]), state=file.blank_state(1))
