import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import gatework
from gatework import Classifier, InputError
from gatework.tasks.classify.folds import ALWAYS_TRAINED_ON, assign_folds
from gatework.tasks.classify.ngrams import BITS, common_keys
from gatework.tasks.classify.sequences import Sequences
from gatework.tasks.classify.vocabulary import tokenise
from gatework.tasks.model_file import ModelFile
from tests.support.tasks import GOLDEN
from tests.tasks.classify.samples import reviews, signals

pytestmark = pytest.mark.filterwarnings("ignore:The model was trained on signals", "ignore:Time ran out")
QUICK = {"epochs": 2, "members": 1}


@pytest.fixture(scope="module")
def for_text():
    return Classifier(epochs=12, members=2).fit(*reviews(300))


@pytest.fixture(scope="module")
def for_signals():
    return Classifier(epochs=30, members=2).fit(*signals(40))


def test_the_recurrent_part_learns_an_order_that_ngrams_miss(for_text):
    assert for_text.score(*reviews(100, seed=1)) >= 0.95
    assert for_text.validation_.recurrent > for_text.validation_.ngrams + 0.05


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_each_cell_learns_signals_of_unequal_lengths(cell):
    classifier = Classifier(cell=cell, epochs=30, members=1).fit(*signals(40))
    assert classifier.score(*signals(50, seed=1)) >= 0.95
    assert type(classifier.model_.network.members[0].recurrent) is getattr(gatework, cell.upper())


@settings(max_examples=15)
@given(st.lists(st.integers(1, 200), min_size=2, max_size=5))
def test_a_signal_gets_the_same_probabilities_alone_and_in_a_batch(for_signals, lengths):
    items = [np.random.default_rng(length).normal(0, 0.3, (length, 2)) for length in lengths]
    alone = np.concatenate([for_signals.predict_proba([item]) for item in items])
    np.testing.assert_allclose(for_signals.predict_proba(items), alone, atol=1e-5)


@settings(max_examples=15)
@given(st.lists(st.text(max_size=20), min_size=1, max_size=3))
def test_a_text_gets_the_same_probabilities_alone_and_in_a_batch(for_text, texts):
    texts = [*texts, "", "好 but 差", "🙂", "the food was 好 " * 300]
    alone = np.concatenate([for_text.predict_proba([text]) for text in texts])
    np.testing.assert_allclose(for_text.predict_proba(texts), alone, atol=1e-5)
    np.testing.assert_allclose(alone.sum(1), 1)


def test_gaps_padding_and_extremes(for_signals):
    x = signals(2, seed=2)[0][1]
    padded, holed, wild = np.pad(x, ((0, 9), (0, 0)), constant_values=np.nan), x.copy(), x.copy()
    holed[20:23], holed[:, 1], wild[20] = np.nan, np.nan, (1e300, -np.inf)
    probabilities = for_signals.predict_proba([x, padded, holed, wild, np.full((3, 2), np.nan)])
    np.testing.assert_allclose(probabilities[0], probabilities[1], atol=1e-5)
    assert probabilities[2, 1] > 0.5
    assert np.isfinite(probabilities).all()


def test_a_large_offset_does_not_hide_the_signal():
    items, labels = signals(40)
    classifier = Classifier(epochs=30, members=1).fit([1e9 + x for x in items], labels)
    assert classifier.score([1e9 + x for x in items], labels) >= 0.95


@given(st.lists(st.tuples(st.integers(0, 25), st.integers(0, 3)), min_size=1, max_size=60), st.integers(2, 6))
def test_no_fold_shares_an_item_or_holds_a_whole_class(rows, folds):
    items, labels = np.array(rows).T
    fold = assign_folds(items, labels, folds, seed=0)
    assert (pd.Series(fold).groupby(items).nunique() == 1).all()
    for number in range(folds):
        assert set(labels[fold != number]) == set(labels)


def test_a_sorted_file_and_a_class_of_two_are_spread_over_the_folds():
    labels = np.repeat([0, 1, 2, 3], [50, 20, 2, 1])
    fold = assign_folds(np.arange(73), labels, 5, seed=0)
    assert np.bincount(fold[:50]).tolist() == [10] * 5
    assert np.bincount(fold[50:70]).tolist() == [4] * 5
    assert fold[70] != fold[71]
    assert fold[72] == ALWAYS_TRAINED_ON


def test_repeated_texts_do_not_flatter_the_validation_score():
    random = np.random.default_rng(0)
    texts = ["".join(map(chr, random.integers(0x4E00, 0x4F00, 6))) for _ in range(100)]
    classifier = Classifier(epochs=2, members=3).fit(texts * 4, [0, 1] * 200)
    assert classifier.validation_.accuracy < 0.75
    assert classifier.score(texts, [0, 1] * 50) > 0.9


@pytest.mark.parametrize("items", [["good", "bad"], [[1.0], [2.0]], [np.ones(3000), np.zeros(5)]])
def test_one_example_of_each_class_is_enough_to_run(items):
    classifier = Classifier(epochs=30, members=1).fit(items, [True, False])
    assert classifier.validation_ is None
    assert classifier.predict(items).tolist() == [True, False]


def test_scores_agree_with_scikit_learn(for_text):
    texts, labels = reviews(40, seed=3)
    labels[:9] = ["good"] * 7 + ["unheard of"] * 2
    with pytest.warns(UserWarning, match="unheard of"):
        scores = for_text.evaluate(texts, labels)
    predicted = for_text.predict(texts)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predicted))
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, predicted))
    assert scores["confusion"]["matrix"] == metrics.confusion_matrix(labels, predicted).tolist()
    f1 = metrics.f1_score(labels, predicted, average=None)
    assert [row["f1"] for row in scores["classes"].values()] == pytest.approx(f1)
    assert scores["baseline"]["accuracy"] == labels.count(scores["baseline"]["label"]) / 40


def test_it_is_a_scikit_learn_estimator():
    items, labels = signals(30)
    X = np.stack([np.concatenate([x[:20, 0], x[-20:, 0]]) for x in items])
    classifier = Classifier(epochs=30, members=1)
    assert is_classifier(classifier)
    assert repr(clone(classifier)) == "Classifier(epochs=30, members=1)"
    pipeline = make_pipeline(FunctionTransformer(np.tanh), classifier)
    assert cross_val_score(pipeline, X, labels, cv=2, scoring="roc_auc", error_score="raise").min() > 0.9
    search = GridSearchCV(Classifier(**QUICK), {"cell": ["gru"]}, cv=2, error_score="raise")
    texts, names = reviews(20)
    restored = pickle.loads(pickle.dumps(search.fit(pd.Series(texts), names)))
    np.testing.assert_array_equal(restored.predict_proba(texts), search.predict_proba(texts))


def test_dataframes():
    texts, labels = reviews(20)
    frame = pd.DataFrame({"stars": range(20), "review": texts, "label": labels})
    expected = Classifier(**QUICK).fit(texts, labels).predict_proba(texts)
    for data in ([frame], [frame[["review"]], labels], [frame[["stars", "review"]], frame["label"]]):
        classifier = Classifier(**QUICK).fit(*data)
        for later in (texts, frame, frame["review"], frame[["review"]]):
            np.testing.assert_allclose(classifier.predict_proba(later), expected)


def test_tokens_and_ngrams():
    assert tokenise("Don’t 好吃！Ｃａｆé 12 नमस्ते") == ["don", "'", "t", "好", "吃", "!", "café", "12", "नमस्ते"]
    keys = common_keys(Sequences.of(np.array([1, 2, 3, 0, 4]), [2, 3]), classes=2)
    assert keys.tolist() == [1, 2, 3, 4, (1 << BITS) + 2]  # none spans two texts, or an unknown token


@pytest.mark.parametrize("data", [reviews(100), signals(40)])
def test_with_no_time_one_network_is_kept(data):
    classifier = Classifier(max_time=1e-3).fit(*data)
    assert (len(classifier.model_.network.members), classifier.history_.ended_by) == (1, "time")
    assert np.isfinite(classifier.predict_proba(data[0])).all()


@pytest.mark.parametrize(
    "damage",
    [
        lambda settings: settings["blueprint"]["shape"].update(hidden=10**9),
        lambda settings: settings["blueprint"].update(members=10**9),
        lambda settings: settings["blueprint"]["tokens"].append("extra"),
        lambda settings: settings["classes"].pop(),
    ],
)
def test_a_file_that_contradicts_itself_is_refused(tmp_path, damage):
    file = ModelFile.read(GOLDEN / "classify-text.gw")
    damage(file.settings)
    file.write(tmp_path / "model")
    with pytest.raises(InputError, match="damaged"):
        gatework.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda _: Classifier().fit(["a", "b"], [1, 1]), "two different labels"),
        (lambda _: Classifier().fit(["a", "b"], [1]), "one label for each"),
        (lambda _: Classifier().fit(["a", "b"], [0.5, 0.7]), "continuous"),
        (lambda _: Classifier().fit(["a", "b"]), "no labels"),
        (lambda _: Classifier().fit(["", " "], [0, 1]), "empty"),
        (lambda _: Classifier().fit([[np.nan], [np.nan]], [0, 1]), "only gaps"),
        (lambda _: Classifier(epochs=0).fit(["a", "b"], [0, 1]), "epochs"),
        (lambda model: model.predict(["a"]), "reads signals"),
        (lambda model: model.predict([np.ones((9, 3))]), "3 channels where 2"),
    ],
)
def test_mistakes(for_signals, mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(for_signals)


def test_columns_are_matched_by_name():
    labels = np.arange(40) % 2
    frame = pd.DataFrame(
        np.outer(2 * labels - 1, [1, 2, -1, -2]) + np.random.default_rng(0).normal(0, 0.1, (40, 4)),
        columns=[*"abcd"],
    )
    classifier = Classifier(epochs=20, members=1).fit(frame, labels)
    assert classifier.score(frame[[*"cdab"]], labels) == classifier.score(frame, labels) == 1
    with pytest.raises(InputError, match="'d'"):
        classifier.predict(frame.rename(columns={"d": "e"}))


def test_signals_of_another_length_are_pointed_out(for_signals):
    with pytest.warns(UserWarning, match="1 of these 2 have 700") as caught:
        for_signals.predict([np.ones((50, 2)), np.ones((700, 2))])
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="have 5\\."):
        for_signals.predict([np.pad(np.ones((5, 2)), ((0, 45), (0, 0)), constant_values=np.nan)])


def test_a_warm_start_learns_a_new_label_and_new_words_and_keeps_the_old(for_text):
    texts, labels = reviews(40, seed=5)
    model = copy.deepcopy(for_text).fit(
        [*texts, *(f"refund please {n}" for n in range(20))], labels + ["asks"] * 20, warm_start=True
    )
    assert model.classes_.tolist() == ["bad", "good", "asks"]
    assert model.predict(["please refund"]).tolist() == ["asks"]
    assert model.score(*reviews(100, seed=1)) >= 0.95  # 40 examples alone cannot teach this
    with pytest.warns(UserWarning, match="no example of 'bad', 'asks'"):
        model.set_params(epochs=1).fit(texts[::2], labels[::2], warm_start=True)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks():
    lengths = ["n_features_in_after_fitting", "classifiers_train"]
    wording = ["complex_data", "estimators_empty_data_messages", "fit2d_predict1d", "requires_y_none"]
    exceptions = {f"check_{name}": "a signal may have any length" for name in lengths}
    exceptions |= {f"check_{name}": "refused with a ValueError, in other words" for name in wording}
    exceptions["check_supervised_y_2d"] = "a column of labels is taken without a warning"
    check_estimator(Classifier(**QUICK), expected_failed_checks=exceptions)
