"""Training on running text: many rows read on through it, each carrying its state from chunk to chunk."""

import numpy as np
import torch
from torch import Tensor, nn

from gatework.tasks.blocks.softmax import sampled_loss
from gatework.tasks.model_file import build_within_limit
from gatework.tasks.text.alphabet import UNKNOWN, Alphabet, Tokens, token_counts
from gatework.tasks.text.network import TextNetwork
from gatework.tasks.text.recipe import CHUNK, Recipe
from gatework.tasks.text.scoring import mean_loss
from gatework.tasks.training import ranks
from gatework.tasks.training.loop import History, Run, seeded, train

RESTART = 0.03  # the chance that a row starts a chunk afresh, as it must at the start of a prompt
PASSAGES = 16  # held out for validation


def hold_out(tokens: Tokens) -> tuple[Tokens, Tokens]:
    """The tokens to train on, and (B, T) passages from all through the text: 5% of it, or less."""
    passages = min(PASSAGES, max(len(tokens) // 1000, 1))
    stretch = len(tokens) // passages
    length = min(stretch // 20, 1024)
    held = np.arange(passages)[:, None] * stretch + stretch // 2 + np.arange(length)
    return np.delete(tokens, held.ravel()), tokens[held]


class _Rows(nn.Module):
    """A network, and where its rows have got to. These are buffers, so that a checkpoint holds them."""

    position: Tensor
    state: Tensor

    def __init__(self, network: TextNetwork, tokens: Tokens, counts: Tensor, rows: int) -> None:
        super().__init__()
        self.network, self.tokens, self.counts = network, tokens, counts
        self.once = (counts == 1).cpu().numpy()
        self.offsets = np.arange(CHUNK + 1)[:, None] + np.arange(rows) * len(tokens) // rows
        shape = network.shape
        states = 2 if shape.cell == "lstm" else 1
        self.register_buffer("position", torch.tensor(0))
        self.register_buffer("state", torch.zeros(states, shape.layers, rows, shape.hidden))

    def loss(self, generator: np.random.Generator) -> Tensor:
        network, device = self.network, self.state.device
        chunk = self.tokens[(self.offsets + int(self.position)) % len(self.tokens)]  # (CHUNK + 1, rows)
        # Characters seen once stand in for those never seen, which are about as frequent (Good-Turing).
        chunk[self.once[chunk] & (generator.random(chunk.shape) < 0.5)] = UNKNOWN
        afresh = generator.random(chunk.shape[1]) < RESTART
        chunk[0, afresh] = UNKNOWN
        own = ranks.share(len(afresh))
        tokens, state = torch.from_numpy(chunk[:, own]).to(device, torch.int64), self.state[:, :, own]
        before = state.masked_fill(torch.from_numpy(afresh[own]).to(device)[:, None], 0).unbind()
        features, after = network.features(tokens[:-1], before if len(before) > 1 else before[0])
        state.copy_((torch.stack(after) if len(before) > 1 else after).detach())
        self.position += CHUNK
        targets = tokens[1:].flatten()
        return sampled_loss(features.flatten(0, 1), network.output_weight, network.bias, targets, self.counts)


def train_network(
    tokens: Tokens, alphabet: Alphabet, recipe: Recipe, run: Run, device: torch.device
) -> tuple[TextNetwork, History]:
    training, validation = hold_out(tokens)
    counts = token_counts(training, len(alphabet))
    with seeded(run.seed):
        network = build_within_limit(lambda: TextNetwork(recipe.shape))
    network.bias.data.copy_(((counts + 1) / counts.sum()).log())  # it starts out knowing the frequencies
    rows = _Rows(network, training, counts.to(device), recipe.rows).to(device)
    history = train(rows, rows.loss, lambda: mean_loss(network, alphabet, validation), recipe.stage, run)
    return network, history
