"""A linear-chain conditional random field over packed sequences.

`emissions` are (N, K). `transitions` are (K + 1, K + 1), from row to column, with minus infinity for what is
impossible. Their index 0 is the edge of a sentence, and index k + 1 is label k.

The recursions run in NumPy, on probabilities that are rescaled at each step, so a step is one small matrix
multiplication. Autograd through a loop of `logsumexp` would take longer than the rest of the network.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gatework.tasks.words.packing import Packing

_LOWEST = -200.0  # of a score below its step's best, so that no path's probability underflows


def negative_log_likelihood(
    emissions: Tensor, transitions: Tensor, labels: np.ndarray, at: Packing
) -> Tensor:
    """Summed over the sentences. `labels` are (N,)."""
    return _Loss.apply(emissions, transitions, labels, at)


class _Loss(torch.autograd.Function):
    """Its gradient is the expected count of each label and transition, less the true count."""

    @staticmethod
    def forward(ctx: Any, emissions: Tensor, transitions: Tensor, labels: np.ndarray, at: Packing) -> Tensor:
        scores, moves = (each.numpy(force=True).astype(np.float64) for each in (emissions, transitions))
        log_partition, label_counts, move_counts = forward_backward(scores, moves, at)
        edge, places = np.zeros(len(at.first), np.intp), np.arange(len(labels))
        sources = np.concatenate([edge, labels[at.previous] + 1, labels[at.last] + 1])
        targets = np.concatenate([labels + 1, edge])
        label_counts[places, labels] -= 1
        np.subtract.at(move_counts, (sources, targets), 1)
        ctx.gradients = [torch.from_numpy(each).to(emissions) for each in (label_counts, move_counts)]
        true_score = scores[places, labels].sum() + moves[sources, targets].sum()
        return emissions.new_tensor(log_partition - true_score)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad * each for each in ctx.gradients), None, None


def forward_backward(
    emissions: np.ndarray, transitions: np.ndarray, at: Packing
) -> tuple[float, np.ndarray, np.ndarray]:
    """The sum of the log partition functions, (N, K) marginals, and the expected count of each transition."""
    peaks, count, links = emissions.max(1, keepdims=True), len(at.first), at.links()
    weights = np.exp(np.maximum(emissions - peaks, _LOWEST), dtype=np.float64)
    factors = np.exp(transitions, dtype=np.float64)
    start, end, inner = factors[0, 1:], factors[1:, 0], factors[1:, 1:].copy()

    alpha, scales, ones = weights.copy(), np.empty((len(weights), 1)), np.ones((len(inner), 1))
    for before, now in [(None, slice(count)), *links]:
        current = alpha[now]
        current *= start if before is None else alpha[before].dot(inner)
        scales[now] = total = current.dot(ones)
        current /= total
    closing = alpha[at.last] @ end

    beta = np.empty_like(alpha)
    beta[at.last] = end / closing[:, None]
    weights /= scales
    for before, now in reversed(links):
        beta[before] = (weights[now] * beta[now]).dot(inner.T)

    marginals, counts = alpha * beta, np.zeros_like(factors)
    counts[0, 1:], counts[1:, 0] = marginals[:count].sum(0), marginals[at.last].sum(0)
    counts[1:, 1:] = inner * (alpha[at.previous].T @ (weights * beta)[count:])
    return float(np.log(scales).sum() + np.log(closing).sum() + peaks.sum()), marginals, counts


def viterbi(emissions: np.ndarray, transitions: np.ndarray, at: Packing) -> np.ndarray:
    """(N,), the labels of each sentence's likeliest path."""
    best, links = emissions.astype(np.float64), at.links()
    into = np.ascontiguousarray(transitions[1:, 1:].T, np.float64)
    best[: len(at.first)] += transitions[0, 1:]
    for before, now in links:
        best[now] += (best[before, None] + into).max(2)
    labels = np.empty(len(best), np.intp)
    labels[at.last] = (best[at.last] + transitions[1:, 0]).argmax(1)
    for before, now in reversed(links):
        labels[before] = (best[before] + into[labels[now]]).argmax(1)
    return labels
