"""The CRF beside a sum over every path, and the tag schemes."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gatework import InputError
from gatework.tasks.words.crf import negative_log_likelihood, viterbi
from gatework.tasks.words.packing import Packing
from gatework.tasks.words.scheme import Scheme, spans_of
from gatework.tasks.words.scores import score

QUICK = settings(max_examples=25, derandomize=True, deadline=None)


@QUICK
@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.sampled_from([1, 30]), st.integers(0, 99))
def test_loss_gradients_and_best_path_equal_those_of_enumeration(lengths, scale, seed):
    random, at = np.random.default_rng(seed), Packing(np.array(lengths))
    allowed = torch.from_numpy(Scheme("IOB2", ("X",)).allowed())
    emissions = torch.tensor(scale * random.normal(size=(sum(lengths), 5)), requires_grad=True)
    free = torch.tensor(random.normal(size=(6, 6)), requires_grad=True)
    transitions = free.masked_fill(~allowed, -torch.inf)
    labels, best, expected = np.empty(sum(lengths), int), np.empty(sum(lengths), int), 0
    for row, length in enumerate(lengths):
        paths = torch.tensor([*product(range(5), repeat=length)])
        states = torch.nn.functional.pad(paths + 1, (1, 1))
        scores = emissions[at.rows == row][torch.arange(length), paths].sum(1)
        scores = scores + transitions[states[:, :-1], states[:, 1:]].sum(1)
        true = random.choice(np.flatnonzero(scores.isfinite()))
        labels[at.rows == row], best[at.rows == row] = paths[true].tolist(), paths[scores.argmax()].tolist()
        expected = expected + scores.logsumexp(0) - scores[true]
    found = negative_log_likelihood(emissions, transitions, labels, at)
    torch.testing.assert_close(found, expected)
    gradients = [
        torch.autograd.grad(each, [emissions, free], retain_graph=True) for each in (found, expected)
    ]
    torch.testing.assert_close(*gradients)
    assert viterbi(emissions.numpy(force=True), transitions.numpy(force=True), at).tolist() == best.tolist()


def test_a_long_sentence_with_extreme_scores_has_a_finite_loss():
    at, allowed = Packing(np.array([2000])), Scheme("IOB2", ("X",)).allowed()
    emissions = (1e4 * torch.randn(2000, 5, generator=torch.Generator().manual_seed(0))).requires_grad_()
    loss = negative_log_likelihood(emissions, torch.tensor(allowed).float().log(), np.zeros(2000, int), at)
    assert loss.isfinite()
    assert torch.autograd.grad(loss, emissions)[0].abs().max() <= 1 + 1e-6


SCHEMES = {
    "IOB1": "I-A I-A B-A O I-A I-B I-B I-B",
    "IOB2": "B-A I-A B-A O B-A B-B I-B I-B",
    "BIOES": "B-A E-A S-A O S-A B-B I-B E-B",
    "BILOU": "B_A L_A U_A O U_A B_B I_B L_B",
    "BMES": "b-A e-A s-A o s-A b-B m-B e-B",
}


@pytest.mark.parametrize("name", SCHEMES)
def test_every_scheme_gives_the_same_labels_and_is_written_back(name):
    tags = [SCHEMES[name].split()] * 2
    scheme = Scheme.of(tags)
    assert spans_of(tags[0]) == [(0, 2, "A"), (2, 3, "A"), (4, 5, "A"), (5, 8, "B")]
    assert scheme.encode(tags).tolist() == [1, 3, 4, 0, 4, 5, 6, 7] * 2
    assert scheme.decode(scheme.encode(tags), np.array([8, 0, 8])) == [tags[0], [], tags[1]]


@QUICK
@given(st.sampled_from([*SCHEMES.values(), "B M E S"]), st.integers(0, 999))
def test_no_scores_give_an_impossible_sequence(sample, seed):
    scheme, random = Scheme.of([sample.split()]), np.random.default_rng(seed)
    lengths = random.integers(1, 12, 1)
    emissions = 100 * random.normal(size=(lengths[0], len(scheme)))
    labels = viterbi(emissions, np.where(scheme.allowed(), 0, -np.inf), Packing(lengths))
    tags = scheme.decode(labels, lengths)
    assert scheme.encode(tags).tolist() == labels.tolist()  # reading would repair an impossible one
    assert "O" in sample.upper() or "O" not in tags[0]


def test_spans_are_scored_as_conlleval_does():
    true = [["B-A", "I-A", "O", "B-B"], ["B-B", "O", "B-A"]]
    found = [["I-A", "I-A", "O", "B-A"], ["I-B", "I-B", "O"]]
    scores = score(found, true, has_spans=True)
    assert [scores[name] for name in ("precision", "recall", "f1", "accuracy")] == [
        1 / 3,
        1 / 4,
        2 / 7,
        2 / 7,
    ]


def test_tags_of_mixed_or_absurd_kinds():
    assert not Scheme.of([["B", "E", "S", "SP", "V"]]).has_spans  # Italian parts of speech
    for tags in ("B-A I-A O 0", "I-A I-B O 0", "I-A O 0"):
        with pytest.raises(InputError, match="but not '0'"):
            Scheme.of([tags.split()])
    with pytest.raises(InputError, match="limit is 1,000"):
        Scheme.of([[f"t{number}" for number in range(1001)]])
