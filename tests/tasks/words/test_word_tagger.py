"""What is particular to the word tagger."""

import copy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import gatework
from gatework import InputError, WordTagger
from gatework.tasks.export.graph import stacked
from gatework.tasks.words.corpus import Corpus, learn_lexicon
from gatework.tasks.words.lexicon import code_points
from gatework.tasks.words.splitting import Splitter
from gatework.tasks.words.training import pieces_of
from tests.support.tasks import Recorder
from tests.tasks.words.samples import conll, entities, segmented


def trained(data, epochs=12, members=1):
    model = WordTagger(hidden_size=16, epochs=epochs, members=members)
    model.progress = Recorder()
    return model.fit(data)


@pytest.fixture(scope="module")
def model():
    """As in real data, many names occur once. From four towns alone it need not generalise."""
    random = np.random.default_rng(0)
    towns = ["".join(random.choice([*"abeiklnoprstuy"], 5)).title() for _ in range(40)]
    rare = [[("Eve", "B-PER"), ("visits", "O"), (town, "B-LOC"), (".", "O")] for town in towns]
    return trained([*entities(0), *rare], epochs=25)


def test_it_finds_new_names_in_plain_sentences(model):
    assert model.evaluate(entities(1))["f1"] == 1
    assert model.find(["Ben Holt visits Paris.", ""]) == [
        [
            {"text": "Ben Holt", "start": 0, "stop": 2, "type": "PER"},
            {"text": "Paris", "start": 3, "stop": 4, "type": "LOC"},
        ],
        [],
    ]
    assert model.predict([]) == []


def test_a_sentence_is_tagged_alike_alone_and_in_a_batch(model):
    sentences = [*entities(2, 5), ["x" * 999, "\0", "\ud800", "", "😀"]]
    assert model.predict(sentences) == [model.predict([each])[0] for each in sentences]


def test_a_test_file_may_have_another_scheme_but_not_other_tags(model):
    tags = [["S-PER", "O", "B-LOC", "E-LOC", "O"]]
    assert model.evaluate(["Ana visits New York ."], tags)["accuracy"] == 1
    with pytest.raises(InputError, match="tags are like"):
        model.evaluate(["Ana sings"], ["NOUN VERB"])


def test_a_warm_start_learns_a_new_type(model):
    more = [*entities(3), *[[("Eve", "B-PER"), ("joins", "O"), ("Überco", "B-ORG")]] * 12]
    again = copy.deepcopy(model).fit(more, warm_start=True)
    assert again.scheme_.types == ("LOC", "PER", "ORG")
    assert again.predict(["Eve joins Überco"]) == [["B-PER", "O", "B-ORG"]]


def test_the_command_gives_a_row_for_each_word_or_span(model, run):
    model.save("m")
    Path("new.conll").write_text(conll(entities(4)))
    assert len(run("predict", "m", "new.conll").splitlines()) == 1 + sum(map(len, entities(4)))
    Path("plain.txt").write_text("\nEve visits New York!\n")
    assert run("predict", "m", "plain.txt", "--summary").splitlines()[1:] == [
        "2,1,1,Eve,PER",
        "2,3,4,New York,LOC",
    ]


def test_word_boundaries():
    model = trained(segmented(0))
    assert model.evaluate(segmented(1))["f1"] > 0.95
    assert model.segment(["今天我们去图书馆", ""]) == [["今天", "我们", "去", "图书馆"], []]
    assert model.segment(["的 iPhone 15"])[0][-1] == "15"


def test_the_exported_file_tags_as_the_model_does(tmp_path):
    """With pairs of characters as features, and in IOB1, whose tags depend on the span before."""
    sentences = [[*zip("北京北京的书", ["I-L", "I-L", "B-L", "I-L", "O", "I-T"], strict=True)]] * 30
    model = trained(sentences, members=2)
    gatework.export(model, tmp_path / "m.onnx", int8=True)
    texts = ["北京北京的书", "的书"]
    words = stacked([code_points([*text]).long().numpy() for text in texts], 0)
    [tags] = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["tags"], {"words": words})
    assert tags.tolist() == [[tag for _, tag in sentences[0]], [*model.predict(texts)[1], "", "", "", ""]]


def test_one_tag_is_refused():
    with pytest.raises(InputError, match="nothing to learn"):
        WordTagger().fit(["a b"], ["O O"])


def test_a_long_sentence_is_cut_between_spans():
    sentences = [["a"] * 250, ["b"]]
    corpus = Corpus(sentences, learn_lexicon(sentences, False, None), False)
    starts, lengths = pieces_of(corpus, np.arange(251) % 10 == 0)
    assert (starts.tolist(), lengths.tolist()) == ([0, 90, 170, 250], [90, 80, 80, 1])


@pytest.mark.parametrize(
    ("seen", "sentence", "words"),
    [
        (
            "Mr. n't 's",
            "Mr. Li's firm (U.S.) didn’t pay $1,000.50...",
            "Mr. Li 's firm ( U.S. ) did n’t pay $ 1,000.50 ...",
        ),
        ("well-known", "It's well-known, @ana!", "It's well-known , @ana !"),
        ("- l'", "L'eau est sous-marine.", "L' eau est sous - marine ."),
        ("a", "मुझे हिंदी पसंद है।", "मुझे हिंदी पसंद है ।"),
    ],
)
def test_plain_text_is_split_as_the_training_data_was(seen, sentence, words):
    assert Splitter.of([seen.split()])(sentence) == words.split()


def test_integer_tags_come_back_as_integers(tmp_path):
    model = gatework.WordTagger(epochs=30, members=1, hidden_size=16)
    model.fit([["a", "cat"], ["cat", "a", "a"]] * 10, [np.array([7, 10]), [10, 7, 7]] * 10).save(
        tmp_path / "m"
    )
    assert gatework.load(tmp_path / "m").predict([["a", "cat"]]) == [[7, 10]]
