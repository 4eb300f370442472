"""Beam search over many sentences at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from gatework.base.progress import Progress
from gatework.tasks.blocks.batches import group_by_size
from gatework.tasks.translate.batches import Sentences
from gatework.tasks.translate.network import TranslationNetwork
from gatework.tasks.translate.subwords import END, PAD, START, UNKNOWN

SPARE_TOKENS = 10  # that a translation may run past its expected length
_SOURCE_TOKENS_AT_ONCE = 4096


def search(
    network: TranslationNetwork,
    sources: Sequence[Sequence[int]],
    beam: int,
    stretch: float,
    batch_size: int,
    progress: Progress,
) -> list[list[int]]:
    """Each source's best translation, in order, without END, and at most about `stretch` times as long."""
    sentences = Sentences(sources)
    found: dict[int, list[int]] = {}
    # Counting every sentence as at least this long keeps a batch to `batch_size`.
    sizes = sentences.lengths.clip(min=_SOURCE_TOKENS_AT_ONCE / batch_size)
    for rows in group_by_size(sentences.lengths.argsort(kind="stable"), sizes, _SOURCE_TOKENS_AT_ONCE):
        source = sentences.padded(rows).to(network.bias.device)
        found.update(zip(rows.tolist(), _search_batch(network, source, beam, stretch), strict=True))
        progress.advance("translating", len(found) / len(sources))
    return [found[row] for row in range(len(sources))]


@torch.no_grad()
def _search_batch(network: TranslationNetwork, source: Tensor, beam: int, stretch: float) -> list[list[int]]:
    """A hypothesis that has ended keeps its place in the beam. A sentence leaves the batch when all have."""
    memory, states = network.encode(source), None
    longest = ((source != PAD).sum(1) * stretch).long() + SPARE_TOKENS
    active = torch.arange(len(source), device=source.device)
    tokens = source.new_full((len(source), beam, 1), START)  # (sentences, beam, steps so far)
    scores = torch.full((len(source), beam), -torch.inf, device=source.device)
    scores[:, 0] = 0
    best: list[list[int]] = [[] for _ in source]
    while len(active):
        features, states, _ = network.decode(tokens[..., -1].reshape(-1, 1), memory, states)
        options = network.logits(features).log_softmax(-1).view(len(active), beam, -1)
        _forbid(options, tokens, tokens.shape[-1] > longest[active])
        gains, choices = options.topk(min(beam, options.shape[-1]))
        scores, picked = (scores[..., None] + gains).flatten(1).topk(beam)
        parents = (
            picked // choices.shape[-1] + beam * torch.arange(len(active), device=source.device)[:, None]
        )
        # With fewer possible hypotheses than the beam has room for, the spare places count as ended.
        chosen = choices.flatten(1).gather(1, picked).masked_fill(scores.isinf(), END)
        tokens = torch.cat([tokens.flatten(0, 1)[parents], chosen[..., None]], -1)
        done = (chosen == END).all(1)
        if done.any():
            for row, translation in zip(
                active[done].tolist(), _best(tokens[done], scores[done]), strict=True
            ):
                best[row] = translation
            active, tokens, scores, parents, memory = _select(
                (active, tokens, scores, parents, memory), 0, ~done
            )
        states = _select(states, 1, parents.flatten())
    return best


def _forbid(options: Tensor, tokens: Tensor, too_long: Tensor) -> None:
    """Edit the (sentences, beam, V) log-probabilities so that every hypothesis is a sentence that ends."""
    options[..., [PAD, UNKNOWN, START]] = -torch.inf
    if tokens.shape[-1] == 1:
        options[..., END] = -torch.inf
    ended = tokens[..., -1] == END
    closing = (ended | too_long[:, None]).nonzero(as_tuple=True)
    cost = options[..., END].masked_fill(ended, 0)[closing]
    options[closing] = -torch.inf
    options[..., END][closing] = cost


def _best(tokens: Tensor, scores: Tensor) -> list[list[int]]:
    """Each sentence's hypothesis with the highest mean log-probability, since sums favour short ones."""
    winners = (scores / (tokens != END).sum(-1)).argmax(1)
    rows = tokens[torch.arange(len(tokens)), winners].tolist()
    return [row[1 : row.index(END)] for row in rows]


def _select(tensors: Any, dimension: int, index: Tensor) -> Any:
    return tree_map(lambda tensor: tensor[(slice(None),) * dimension + (index,)], tensors)
