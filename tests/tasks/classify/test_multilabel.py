"""Several labels for one example."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score

import gatework
from gatework import Classifier, InputError
from gatework.data.labelled.examples import read_examples
from gatework.data.labelled.label_sets import as_lists, holds_lists
from gatework.data.labelled.labels import LabelOptions
from tests.tasks.classify.samples import TOPICS, complaint_lists, complaints

QUICK = {"members": 1, "epochs": 4}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["up, on", "up", "On", ""], [("up", "on"), ("up",), ("On",), ()]),
        (["a|b", "b;c", "a，c", "a、b、c"], [("a", "b"), ("b", "c"), ("a", "c"), ("a", "b", "c")]),
        (["['a', 'b, c']", '["a"]', "[]", ""], [("a", "b, c"), ("a",), (), None]),
        (["Paris, France", "Lyon, France", "Rome, Italy"], None),
        (["1,5", "1", "5"], None),
        (["[0, 10]", "[10, 20]"], None),
    ],
)
def test_lists_are_told_from_labels_with_commas(cells, expected):
    labels = np.array(cells, object)
    assert (as_lists(labels).tolist() if holds_lists(labels) else None) == expected


def test_columns_of_marks():
    def lists(a, b, **options):
        table = pd.DataFrame({"text": ["one two three", "four five six", "seven and eight"], "a": a, "b": b})
        return as_lists(read_examples([table], LabelOptions(**options)).labels).tolist()

    assert lists(["x", None, "X"], [None, None, "x"]) == [("a",), (), ("a", "b")]
    assert lists([1, 0, None], ["Yes", "no", "yes"], label="a,b") == [("a", "b"), (), None]
    with pytest.raises(InputError, match="column 'b' holds '2'"):
        lists([1, 0, 1], [0, 2, 1], label=["a", "b"])


def test_columns_are_learned_scored_and_exported(tmp_path):
    model, later = Classifier(**QUICK).fit(complaints(0)), complaints(1)
    truth = later[list(TOPICS)].to_numpy(copy=True)
    assert model.classes_.tolist() == list(TOPICS)
    assert accuracy_score(truth, predicted := model.predict(later)) > 0.9
    truth[::4, 0] ^= 1
    scores = model.evaluate(later["text"].tolist(), truth)
    assert [scores["accuracy"], scores["micro_f1"], scores["macro_f1"]] == pytest.approx(
        [
            accuracy_score(truth, predicted),
            *(f1_score(truth, predicted, average=kind) for kind in ("micro", "macro")),
        ]
    )
    assert gatework.export(model, tmp_path / "m.onnx").outputs["prediction"].shape == ("batch", 3)


def test_lists_from_python_and_from_a_file(run):
    table = complaint_lists(0)
    model = Classifier(**QUICK).fit(
        table["text"], [text.split(",") if text else [] for text in table["labels"]]
    )
    assert model.predict(["rude staff and cold soup", "we came"]).tolist() == [["food", "service"], []]
    table.to_csv("a.csv", index=False)
    run("train", "classify", "a.csv", "--model", "m", "--members", 1, "--epochs", 4)
    found = pd.read_csv(io.StringIO(run("predict", "m", "a.csv")), keep_default_na=False)
    assert (
        found["prediction"].map(lambda text: {*text.split(",")})
        == table["labels"].map(lambda text: {*text.split(",")})
    ).mean() > 0.9
    assert len(Classifier(**QUICK, multilabel=False).fit(table[table["labels"] != ""]).classes_) == 7


def test_signals_with_several_labels():
    random = np.random.default_rng(0)
    y = random.integers(0, 2, (80, 2))
    X = y[:, None] * np.sin(np.arange(20))[:, None] + random.normal(0, 0.1, (80, 20, 2))
    assert Classifier(members=1, epochs=25).fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.9


@pytest.mark.filterwarnings("ignore:The model was trained on this")
def test_every_layout_gives_the_same_labels():
    lists = complaint_lists(0).query("labels != ''")
    pairs = lists.assign(labels=lists["labels"].str.split(",")).explode("labels")
    spaced = lists.assign(labels=lists["labels"].str.replace(",", " "))
    model = Classifier(members=1, epochs=0.1, multilabel=True).fit(spaced)
    expected = model.evaluate(lists)
    assert model.classes_.tolist() == sorted(TOPICS)
    assert [model.evaluate(each) for each in (pairs, spaced, complaints(0).loc[lists.index])] == [
        expected
    ] * 3


def test_a_row_for_each_label_gets_a_hint():
    pairs = [
        (f"the {food} was {word}", word) for food in ("soup", "tea", "rice") for word in ("cold", "late")
    ]
    table = pd.DataFrame([*pairs, *((text, "bad") for text, _ in pairs)] * 3, columns=["text", "label"])
    with pytest.warns(UserWarning, match="add --multilabel"):
        Classifier(members=1, epochs=1).fit(table)
