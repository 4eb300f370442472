"""The likeliest labels of a corpus."""

import numpy as np
import torch

from gatework.tasks.words.corpus import Corpus
from gatework.tasks.words.crf import negative_log_likelihood, viterbi
from gatework.tasks.words.network import WordNetwork

_BATCH_WORDS = 8192
_BATCH_SCORES = 2**23  # that one step of the search holds: sentences times labels squared


def cut_into_batches(rows: np.ndarray, sizes: np.ndarray, budget: int) -> list[np.ndarray]:
    """Runs of `rows` whose `sizes` add up to about `budget`."""
    numbers = (sizes[rows].cumsum() - 1) // budget
    return np.split(rows, np.flatnonzero(np.diff(numbers)) + 1) if len(rows) else []


@torch.no_grad()
def mean_loss(network: WordNetwork, allowed: np.ndarray, corpus: Corpus, labels: np.ndarray) -> float:
    """Nats for each word, in a corpus without empty sentences."""
    total, transitions = 0.0, network.transitions(allowed)
    for rows in cut_into_batches(np.arange(len(corpus.lengths)), corpus.lengths, _BATCH_WORDS):
        batch = corpus.batch(corpus.starts[rows], corpus.lengths[rows])
        total += negative_log_likelihood(
            network(batch), transitions, labels[batch.places], batch.packing
        ).item()
    return total / len(labels)


@torch.no_grad()
def best_labels(network: WordNetwork, allowed: np.ndarray, corpus: Corpus) -> np.ndarray:
    """One for each word of the corpus, along each sentence's best path of `allowed` transitions."""
    labels, transitions = np.empty(len(corpus.spellings), np.int64), network.transitions(allowed)
    rows = np.argsort(corpus.lengths, kind="stable")[np.count_nonzero(corpus.lengths == 0) :]
    sizes = np.maximum(corpus.lengths, _BATCH_WORDS * allowed.size // _BATCH_SCORES)
    for some in cut_into_batches(rows, sizes, _BATCH_WORDS):
        batch = corpus.batch(corpus.starts[some], corpus.lengths[some])
        emissions = network(batch).numpy(force=True)
        labels[batch.places] = viterbi(emissions, transitions.numpy(force=True), batch.packing)
    return labels
