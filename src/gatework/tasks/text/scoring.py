"""The cross-entropy of a text under a network."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gatework.layers import truncated
from gatework.tasks.text.alphabet import UNKNOWN, Alphabet, Tokens, token_counts
from gatework.tasks.text.network import TextNetwork

_CHARACTERS_AT_ONCE = 1024


@torch.no_grad()
def mean_loss(network: TextNetwork, alphabet: Alphabet, passages: Tokens) -> float:
    """Nats for each character of (B, T) passages, each read from its start with the state carried."""
    targets = torch.from_numpy(passages).T.to(network.bias.device)
    inputs = nn.functional.pad(targets[:-1], (0, 0, 1, 0), value=UNKNOWN)
    steps = max(_CHARACTERS_AT_ONCE // len(passages), 1)
    total = np.count_nonzero(passages == UNKNOWN) * alphabet.unknown_cost
    for span, logits in truncated(lambda x, state: network(x.long(), state), inputs, steps):
        wanted = targets[span].flatten().long()
        total += nn.functional.cross_entropy(logits.flatten(0, 1), wanted, reduction="sum").item()
    return float(total / passages.size)


def unigram_loss(alphabet: Alphabet, counts: Tensor, tokens: Tokens) -> float:
    """The baseline knows only how often each character came in training, which `counts` (V,) gives."""
    costs = -((counts.double() + 1) / (counts + 1).sum()).log()
    costs[UNKNOWN] += alphabet.unknown_cost
    return float(costs @ token_counts(tokens, len(alphabet)).double()) / len(tokens)


def score(network: TextNetwork, alphabet: Alphabet, counts: Tensor, tokens: Tokens) -> dict[str, Any]:
    loss = mean_loss(network, alphabet, tokens[None])
    return {
        "characters": len(tokens),
        "unknown_characters": int(np.count_nonzero(tokens == UNKNOWN)),
        "loss": loss,
        "bits_per_character": loss / math.log(2),
        "perplexity": math.exp(min(loss, 700)),
        "baseline_loss": unigram_loss(alphabet, counts, tokens),
    }
