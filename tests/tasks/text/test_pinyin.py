"""From pinyin to characters."""

import copy
import json

import numpy as np
import pytest
import torch

from gatework import InputError, LanguageModel
from gatework.tasks.text import bigrams
from gatework.tasks.text.bigrams import Bigrams, count_pairs
from gatework.tasks.text.pinyin import normalise

TEXT = "只见林黛玉来了。\n他的待遇很好，她在西安。\n先去银行，女孩行走。\n" * 40


@pytest.fixture(scope="module")
def model():
    return LanguageModel(hidden_size=32, epochs=25).fit(TEXT)


@pytest.mark.parametrize(
    ("prefix", "letters", "expected"),
    [
        ("只见", "lindaiyu", "林黛玉"),
        ("只见", "ldy", "林黛玉"),
        ("只见", "Lín dài yù", "林黛玉"),
        ("只见", "lin2dai4yu4", "林黛玉"),
        ("只见", "linda", "林黛"),
        ("他的", "daiyu", "待遇"),
        ("", "xian", "先"),
        ("", "xi'an", "西安"),
        ("", "xianquyinhang,nühaixingzou.", "先去银行，女孩行走。"),
    ],
)
def test_the_context_decides(model, prefix, letters, expected):
    found = model.suggest(prefix, 30, pinyin=letters)
    probabilities = [each.probability for each in found]
    assert found[0].text == expected
    assert len({each.text for each in found}) == len(found) >= 16
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) <= 1 + 1e-6


def test_a_character_that_training_never_met_can_be_typed(model):
    assert "猫" in [each.text for each in model.suggest("", 50, pinyin="mao")]


def test_the_odds_are_the_geometric_mean_of_the_network_and_the_bigrams(model):
    def log_probability(text):
        tokens = torch.tensor([0, *model.alphabet_.encode(text).tolist()])
        logits = model.network_(tokens[:-1, None])[0][:, 0]
        counted = Bigrams(model._pairs, len(model.alphabet_)).log_probabilities(tokens[:-1].numpy())
        assert np.exp(counted).sum(1) == pytest.approx(1, abs=1e-4)
        both = logits.log_softmax(1).numpy(force=True) + counted
        return both[range(len(text)), tokens[1:].numpy()].sum() / 2

    found = dict(model.suggest("只见", 500, pinyin="lin'dai'yu'"))
    expected = log_probability("只见林黛玉") - log_probability("只见林黛遇")
    assert np.log(found["林黛玉"] / found["林黛遇"]) == pytest.approx(expected, abs=0.05)


def test_typing_and_deleting_give_what_a_fresh_call_gives(model):
    edits = [
        ("", "ta"),
        ("", "tade"),
        ("", "tad"),
        ("", "tazaixi'a"),
        ("", "zhij"),
        ("只", "j"),
        ("", "zhijian"),
    ]
    typed = [model.suggest(prefix, pinyin=letters) for prefix, letters in edits]
    fresh = copy.copy(model)
    for (prefix, letters), found in zip(edits, typed, strict=True):
        fresh.suggest("女孩", pinyin="a")
        assert fresh.suggest(prefix, pinyin=letters) == found
    assert model.suggest("只见", pinyin=" ") == model.suggest("只见")


@pytest.mark.parametrize("cell", ["gru", "slstm"])
def test_other_cells(cell):
    model = LanguageModel(cell=cell, hidden_size=8, layers=2, epochs=1).fit(TEXT)
    assert model.suggest("", pinyin="henhao")[0].text == "很好"


def test_pairs_are_counted_across_blocks_and_runs(monkeypatch):
    monkeypatch.setattr(bigrams, "_BLOCK", 2)
    pairs = count_pairs(np.array([1, 2, 1, 2, 20_000], np.int16))
    assert count_pairs(np.array([2, 1], np.int16), pairs).tolist() == [[1, 2, 2], [2, 1, 2], [2, 20_000, 1]]


def test_a_model_without_pairs_uses_its_network_alone(model):
    older = copy.copy(model)
    older._pairs = None
    assert older.suggest("只见", pinyin="ldy")[0].text == "林黛玉"


def test_mistakes(model):
    for letters, message in (("nivvi", "at 'vvi'"), ("a" * 501, "limit is 500"), (3, "takes letters")):
        with pytest.raises(InputError, match=message):
            model.suggest("", pinyin=letters)
    with pytest.raises(InputError, match="Chinese text"):
        LanguageModel(hidden_size=4, epochs=1).fit("plain words " * 20).suggest("", pinyin="ni")


def test_the_command(model, run):
    model.save("m")
    assert json.loads(run("suggest", "m", "只见", "--pinyin", "lindaiyu", "--json"))[0]["text"] == "林黛玉"


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("ni3", "ni'"),
        ("wo3men", "wo'men"),
        ("di 3 hui", "di'3'hui"),
        ("di12hui", "di12hui"),
        ("yue3.5", "yue3.5"),
    ],
)
def test_a_tone_is_ignored_after_every_keystroke(typed, read):
    assert normalise(typed) == read
