import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gatework
from gatework import InputError, Translator
from gatework.base.progress import Progress
from gatework.tasks.blocks.batches import group_by_size
from gatework.tasks.model_file import ModelFile
from gatework.tasks.translate.corpus import hold_out
from gatework.tasks.translate.network import Shape, TranslationNetwork
from gatework.tasks.translate.scores import score
from gatework.tasks.translate.search import search
from gatework.tasks.translate.subwords import END, PAD, START, UNKNOWN, Subwords
from tests.support.tasks import GOLDEN
from tests.tasks.translate.samples import TRAINING, UNSEEN

SOURCES = [source for source, _ in UNSEEN]
SAVED = GOLDEN / "translate.gw"


@pytest.fixture(scope="module")
def model():
    return Translator(hidden_size=64, layers=1).fit(TRAINING)


def untrained(cell="lstm", targets=12):
    network = TranslationNetwork(Shape(cell, 12, targets, 16)).eval()
    with torch.no_grad():
        for weight in network.parameters():
            weight.normal_(std=0.5)
    return network


@torch.no_grad()
def log_chances(network, source, tokens):
    return network(torch.tensor([source]), torch.tensor([[START, *tokens]]))[0][0].log_softmax(-1)


def test_it_translates_unseen_sentences(model):
    scores = model.evaluate(UNSEEN)
    assert scores["bleu"] > 90
    assert scores["baseline_bleu"] == 0
    assert "tok:zh" in scores["signature"]
    assert model.predict("TWO  Five one.") == "二，五，一。"


def test_lines_come_in_order_whatever_the_batch(model):
    lines = [*SOURCES[:15], "", "Ω 🙂 \ud83d", " \t", SOURCES[0], *SOURCES[15:]]
    alone = [model.predict(line) for line in lines]
    assert model.predict(lines, batch_size=1) == model.predict(lines, batch_size=30) == alone
    assert alone[15] == alone[17] == ""
    assert model.predict([]) == []


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_beam_one_is_greedy(cell):
    network, sources = untrained(cell), [[5, 6, 7, 8, END], [9, END], [4, 11, END]]
    for source, found in zip(sources, search(network, sources, 1, 2, 30, Progress()), strict=True):
        tokens = []
        while len(tokens) < 2 * len(source) + 10:
            options = log_chances(network, source, tokens)[-1]
            options[[PAD, UNKNOWN, START] + [END] * (not tokens)] = -torch.inf
            if options.argmax() == END:
                break
            tokens.append(int(options.argmax()))
        assert found == tokens


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_beam_with_room_for_everything_finds_the_best(cell, monkeypatch):
    monkeypatch.setattr("gatework.tasks.translate.search.SPARE_TOKENS", 4)
    network, sources = untrained(cell, targets=6), [[5, 6, 7, END], [9, END], [4, 11, END]]
    everything = [
        list(tokens) for length in range(1, 5) for tokens in itertools.product([4, 5], repeat=length)
    ]
    for source, found in zip(sources, search(network, sources, 40, 0, 30, Progress()), strict=True):
        means = [
            log_chances(network, source, each)[range(len(each) + 1), [*each, END]].mean()
            for each in everything
        ]
        assert found == everything[np.argmax(means)]


def test_padding_changes_nothing():
    network = untrained()
    logits, attention = network(
        torch.tensor([[5, END, PAD, PAD], [4, 5, 6, END]]), torch.tensor([[START, 7]] * 2)
    )
    torch.testing.assert_close(logits[0].log_softmax(-1), log_chances(network, [5, END], [7]))
    assert not attention[0, ..., 2:].any()


def test_attention_lines_up_with_the_subwords(model):
    translation, source, target, weights = model.align("two five one.")
    assert translation == "".join(target[:-1]).lstrip("▁") == "二，五，一。"
    assert source == ["▁two", "▁five", "▁one", ".", "</s>"]
    assert weights.shape == (1, 4, len(target), len(source))
    assert weights.sum(-1) == pytest.approx(1, abs=1e-5)


def test_translations_of_one_sentence_fall_on_one_side():
    sources = [spelling for n in range(400) for spelling in (f"Hi {n}.", f"Hi {n}.", f"hi {n}!")]
    held = hold_out(sources, 0).reshape(400, 3)
    assert held.all(1).sum() == held.any(1).sum() == 20


@given(st.lists(st.integers(1, 30)), st.integers(1, 100))
def test_batches_hold_each_row_once_within_the_budget(lengths, budget):
    sizes = np.array(lengths, int)
    batches = group_by_size(np.arange(len(sizes)), sizes, budget)
    assert [row for rows in batches for row in rows] == list(range(len(sizes)))
    assert all(len(rows) == 1 or len(rows) * sizes[rows].max() <= budget for rows in batches)


@settings(max_examples=15)
@given(st.lists(st.text("aÄß，。１①好🙂<s>", min_size=1), min_size=1, max_size=5))
def test_target_subwords_spell_the_sentences_exactly(sentences):
    subwords = Subwords.learn(sentences, fold=False)
    assert list(map(subwords.decode, subwords.encode(sentences))) == sentences


def test_source_subwords_ignore_how_a_sentence_is_typed():
    subwords = Subwords.learn(['I\'m "Tom"!'], fold=True)
    typed, plain = subwords.encode(["i’m “ＴＯＭ”！", 'I\'m "Tom"!'])
    assert typed == plain
    assert UNKNOWN not in plain


@pytest.mark.parametrize(
    ("sentence", "tokenizer"), [("a cat sat down.", "13a"), ("我们试试看", "zh"), ("これは猫です", "char")]
)
def test_bleu_suits_the_script(sentence, tokenizer):
    scores = score(["x"], [sentence], [sentence])
    assert scores["bleu"] == pytest.approx(100)
    assert f"tok:{tokenizer}" in scores["signature"]


@pytest.mark.parametrize("change", [{"width": 10**9}, {"layers": 10**9}, {"target_tokens": 5}, {}])
def test_a_damaged_file_is_refused(change, tmp_path):
    file = ModelFile.read(SAVED)
    file.settings["shape"] |= change
    if not change:
        file.tensors["subwords/source"][:50] = 255
    file.write(tmp_path / "model")
    with pytest.raises(InputError, match="damaged"):
        gatework.load(tmp_path / "model")


def test_one_pair_is_enough_and_overlong_ones_are_left_out(caplog):
    caplog.set_level("INFO", "gatework")
    model = Translator(hidden_size=8, epochs=1).fit(["a", "a " * 600, "a" * 100_000, "a"], ["b"] * 4)
    assert "Left out 2 pairs" in caplog.text
    assert set(model.predict("a")) <= {"b", " "}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda model: model.predict(["one", "one two " * 300]), "Sentence 2.*limit"),
        (lambda model: model.predict(["one" * 10**6]), "Sentence 1.*limit"),
        (lambda model: model.predict("one", beam=0), "--beam"),
        (lambda model: model.predict(3), "Cannot read"),
        (lambda _: Translator().fit(["a " * 600], ["b"]), "limit"),
        (lambda _: Translator().fit(["a" * 10**5], ["b"]), "limit"),
    ],
)
def test_mistakes_are_named(model, mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(model)
