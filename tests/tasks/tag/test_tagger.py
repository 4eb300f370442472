import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gatework
from gatework import InputError, Tagger
from gatework.tasks.model_file import ModelFile
from gatework.tasks.tag import model, training
from gatework.tasks.tag.scores import event_confusion
from gatework.tasks.tag.timing import choose_timing
from tests.support.tasks import GOLDEN
from tests.tasks.tag.samples import beats, switches

SAVED = GOLDEN / "tag.gw"


@pytest.fixture(scope="module")
def for_events():
    return Tagger(epochs=50).fit(*beats(12_000))


@pytest.fixture(scope="module")
def for_steps():
    return Tagger(epochs=40, cell="gru").fit(*switches(5000))


def test_events_are_found_and_labelled(for_events):
    x, labels = beats(4000, seed=1)
    scores = for_events.evaluate(x, labels, tolerance=2)
    assert scores["events"]["count"] == (labels != "").sum()
    assert min(scores["events"]["f1"], scores["classes"]["N"]["f1"], scores["classes"]["V"]["f1"]) >= 0.97
    found, predicted = for_events.find(x), for_events.predict(x)
    assert found["step"].tolist() == np.flatnonzero(predicted != "").tolist()
    assert found["prediction"].tolist() == predicted[predicted != ""].tolist()
    assert found["confidence"].between(0.2, 1).all()


def test_each_step_is_labelled(for_steps):
    x, labels = switches(5000, seed=1)
    predicted, scores = for_steps.predict(x), for_steps.evaluate(x, labels)
    assert scores["accuracy"] == pytest.approx((predicted == labels).mean())
    assert scores["accuracy"] >= 0.97 > scores["baseline"]["accuracy"]
    np.testing.assert_array_equal(for_steps.predict_proba(x).argmax(1), predicted)
    runs = for_steps.find(x)
    np.testing.assert_array_equal(runs["prediction"].repeat(runs["steps"]), predicted)
    assert (np.diff(runs["prediction"]) != 0).all()


@settings(max_examples=20)
@given(st.integers(1, 500), st.lists(st.integers(0, 500), max_size=6))
def test_blocks_of_any_sizes_give_the_same_result(for_events, steps, cuts):
    x = beats(500, seed=2)[0][:steps]
    x[7::31] = np.nan
    blocks = np.split(x, sorted(cuts))
    pieces = np.concatenate([*for_events.model_.probabilities(blocks)])
    np.testing.assert_allclose(pieces, for_events.predict_proba(x), atol=1e-4)
    assert np.concatenate([*for_events.stream(blocks)]).tolist() == for_events.predict(x).tolist()
    assert len(pieces) == steps


def test_working_memory_does_not_grow(for_events):
    def peak(chunks):
        x = np.zeros(chunks * model.CHUNK * for_events.model_.network.shape.frame)
        tracemalloc.start()
        assert sum(map(len, for_events.stream([x]))) == len(x)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(40) < 1.2 * peak(4)


def test_training_carries_the_state_but_not_its_history(monkeypatch):
    calls, forward = [], training.TagNetwork.forward

    def spy(self, x, state=None):
        if self.training:
            calls.append((x.shape[1] // self.shape.frame, state))
        return forward(self, x, state)

    monkeypatch.setattr(training.TagNetwork, "forward", spy)
    Tagger(epochs=2, cell="rnn").fit(*switches(5000))
    assert max(frames for frames, _ in calls) == training.PIECE
    assert calls[0][1] is None
    assert all(torch.is_tensor(part) and part.any() and not part.requires_grad for part in calls[1][1])


def test_labels_that_come_in_turn_are_all_learned():
    labels = np.repeat([3, 1, 2], [900, 1000, 100])
    x = np.random.default_rng(0).normal(labels, 0.1)
    assert (Tagger(epochs=50).fit(x, labels).predict(x) == labels)[-100:].mean() > 0.9


def test_tables_keep_the_order_of_their_rows(for_steps):
    parts = [switches(50, seed) for seed in range(3)]
    frames = [
        pd.DataFrame(x, columns=["a", "b"]).assign(id=f"r{n}", time=range(50))
        for n, (x, _) in enumerate(parts)
    ]
    table = pd.concat(frames, ignore_index=True).sample(frac=1, random_state=0)
    expected = np.concatenate(for_steps.predict([x for x, _ in parts]))
    np.testing.assert_array_equal(for_steps.predict(table), expected[table.index])


def test_a_dataframe_with_its_labels_apart():
    x, labels = switches(200)
    frame = pd.DataFrame({"time": range(200), "a": x[:, 0], "b": x[:, 1]})
    expected = Tagger(epochs=2).fit(x, labels).predict_proba(x)
    np.testing.assert_allclose(Tagger(epochs=2).fit(frame, labels).predict_proba(frame), expected, atol=1e-6)


@pytest.mark.parametrize("steps", [2, 9, 150])
def test_short_recordings_train(steps):
    x, labels = np.arange(steps, dtype=float), np.arange(steps) % 2 == 0
    assert Tagger(epochs=1).fit([x, x[:1]], [labels, labels[:1]]).predict(x).dtype == bool


def test_isolated_labels_are_events_and_runs_are_not():
    marks = np.zeros(3000, int)
    marks[::300] = 1
    assert choose_timing([marks], None)[1].background == 0
    assert choose_timing([marks], False)[1] is None
    assert choose_timing([marks.repeat(5)], None)[1] is None
    with pytest.raises(InputError, match="not events"):
        choose_timing([marks.repeat(5)], True)


def test_an_event_is_paired_once_and_within_the_tolerance():
    truth, predicted = np.zeros((2, 100), int)
    truth[[10, 30, 50, 70]] = 1, 1, 2, 2
    predicted[[8, 11, 33, 54, 70]] = 2, 1, 1, 2, 1
    assert event_confusion(truth, predicted, 3, 0, 3).tolist() == [[0, 0, 2], [0, 2, 0], [1, 1, 0]]
    assert event_confusion(truth, 0 * predicted, 3, 0, 3)[:, 0].tolist() == [0, 2, 2]


@pytest.mark.parametrize(
    ("part", "change"),
    [("shape", {"hidden": 10**9}), ("events", {"reach": 10**9}), ("events", {"background": 3})],
)
def test_absurd_files_are_refused(tmp_path, part, change):
    file = ModelFile.read(SAVED)
    file.settings[part].update(change)
    file.write(tmp_path / "model")
    with pytest.raises(InputError, match="damaged"):
        gatework.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda _: Tagger().fit(np.ones(9)), "no labels"),
        (lambda _: Tagger().fit(np.ones(9), np.ones(9)), "two different labels"),
        (lambda tagger: tagger.predict(np.ones((9, 3))), "3 channels where 2"),
        (lambda tagger: tagger.predict(np.ones((9, 2)), start="1s"), "number of steps"),
        (lambda tagger: tagger.evaluate(*switches(50), tolerance=3), "does not apply"),
    ],
)
def test_mistakes(for_steps, mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(for_steps)


def test_the_held_out_score_is_like_that_on_new_data(for_events, for_steps):
    assert for_events.held_out_.value > 0.9 > 0.3 > for_events.held_out_.baseline
    assert for_steps.held_out_.value > 0.9 > 0.7 > for_steps.held_out_.baseline


def test_a_warm_start_learns_a_new_kind_of_event(for_events):
    def with_new_kind(steps, seed):
        x, labels = beats(steps, seed)
        for step in np.flatnonzero(labels == "N")[::2]:
            x[step + 10 : step + 16], labels[step] = 2, "A"
        return x, labels

    model = copy.deepcopy(for_events).set_params(epochs=120).fit(*with_new_kind(4000, 5), warm_start=True)
    scores = model.evaluate(*with_new_kind(4000, 6), tolerance=2)["classes"]
    assert min(scores[name]["f1"] for name in "NVA") > 0.9
