"""Training on running text: many rows read on through it, each carrying its state from chunk to chunk."""

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from gatework.base.wording import count
from gatework.tasks.blocks.softmax import sampled_loss
from gatework.tasks.estimator import HeldOut
from gatework.tasks.model_file import build_within_limit, inherit
from gatework.tasks.text.alphabet import UNKNOWN, Alphabet, Tokens, token_counts
from gatework.tasks.text.network import TextNetwork
from gatework.tasks.text.recipe import CHUNK, Recipe
from gatework.tasks.text.scoring import mean_loss, unigram_loss
from gatework.tasks.training import ranks
from gatework.tasks.training.loop import History, Run, seeded, train
from gatework.tasks.training.sampler import Sampler

RESTART = 0.03  # the chance that a row starts a chunk afresh, as it must at the start of a prompt
PASSAGES = 16  # held out for validation


def hold_out(tokens: Tokens) -> tuple[Tokens, Tokens]:
    """The tokens to train on, and (B, T) passages from all through the text: 5% of it, or less."""
    passages = min(PASSAGES, max(len(tokens) // 1000, 1))
    stretch = len(tokens) // passages
    length = min(stretch // 20, 1024)
    held = np.arange(passages)[:, None] * stretch + stretch // 2 + np.arange(length)
    return np.delete(tokens, held.ravel()), tokens[held]


def train_network(
    tokens: Tokens,
    alphabet: Alphabet,
    counts: Tensor,
    recipe: Recipe,
    run: Run,
    device: torch.device,
    earlier: TextNetwork | None,
) -> tuple[TextNetwork, History, HeldOut]:
    """`counts` (V,) are of `tokens`, and in a warm start also of the text of the `earlier` network."""
    training, validation = hold_out(tokens)
    counts, shape = counts - token_counts(validation.ravel(), len(alphabet)), recipe.shape
    if earlier:
        shape = msgspec.structs.replace(earlier.shape, tokens=shape.tokens, dropout=shape.dropout)
    with seeded(run.seed):
        network = build_within_limit(lambda: TextNetwork(shape))
    network.bias.data.copy_(((counts + 1) / counts.sum()).log())  # it starts out knowing the frequencies
    if earlier:
        inherit(network, earlier.state_dict())
    network.to(device)
    once, frequencies = (counts == 1).numpy(), counts.to(device)
    offsets = np.arange(CHUNK + 1)[:, None] + np.arange(recipe.rows) * len(training) // recipe.rows
    sampler = Sampler(
        lambda *_: range(0, recipe.stage.steps * CHUNK, CHUNK)
    )  # rows wrap round the text's end

    def loss(generator: np.random.Generator) -> Tensor:
        chunk = training[(offsets + sampler.next(generator)) % len(training)]  # (CHUNK + 1, rows)
        # Characters seen once stand in for those never seen, which are about as frequent (Good-Turing).
        chunk[once[chunk] & (generator.random(chunk.shape) < 0.5)] = UNKNOWN
        afresh, own = generator.random(recipe.rows) < RESTART, ranks.shard(recipe.rows)
        chunk[0, afresh] = UNKNOWN
        x, reset = (
            torch.from_numpy(chunk[:, own]).to(device, torch.int64),
            torch.from_numpy(afresh[own]).to(device),
        )
        state = tree_map_only(Tensor, lambda part: part.masked_fill(reset[:, None], 0), sampler.carried)
        features, state = network.features(x[:-1], state)
        sampler.carry(state)
        return sampled_loss(
            features.flatten(0, 1), network.output_weight, network.bias, x[1:].flatten(), frequencies
        )

    history = train(
        network, loss, lambda: mean_loss(network, alphabet, validation), recipe.stage, run, sampler
    )
    best = history.validation[history.steps.index(history.best_step)] or 0.0
    sample, baseline = (
        count(validation.size, "held-out character"),
        unigram_loss(alphabet, counts, validation.ravel()),
    )
    return (
        network,
        history,
        HeldOut("Loss in nats", best, False, sample, baseline, "Each character's frequency"),
    )
