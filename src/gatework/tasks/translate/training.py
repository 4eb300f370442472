"""Training on sentence pairs."""

import numpy as np
import torch
from torch import Tensor, nn

from gatework.tasks.blocks.softmax import sampled_loss
from gatework.tasks.model_file import build_within_limit
from gatework.tasks.training import ranks
from gatework.tasks.training.loop import History, Run, seeded, train
from gatework.tasks.translate.batches import Rows
from gatework.tasks.translate.corpus import Corpus
from gatework.tasks.translate.network import TranslationNetwork
from gatework.tasks.translate.recipe import Recipe
from gatework.tasks.translate.subwords import END, PAD, START, UNKNOWN

SMOOTHING = 0.1
BLANKING = 0.05  # the share of source tokens shown as unknown, so that the network learns to read past one


def features_and_targets(
    network: TranslationNetwork, source: Tensor, target: Tensor
) -> tuple[Tensor, Tensor]:
    """With the true tokens before each given: (N, width) and (N,), for the N tokens of the targets."""
    source, target = source.to(network.bias.device), target.to(network.bias.device)
    previous = nn.functional.pad(target[:, :-1], (1, 0), value=START)
    features = network.decode(previous, network.encode(source)).features
    real = (target.flatten() != PAD).nonzero()[:, 0]
    return features.flatten(0, 1).index_select(0, real), target.flatten()[real]


def _chance_of_error(network: TranslationNetwork, corpus: Corpus, batches: list[Rows]) -> float:
    """The mean probability given to wrong tokens. Cross-entropy starts to rise while BLEU still improves."""
    right = []
    for rows in batches:
        features, targets = features_and_targets(
            network, corpus.sources.padded(rows), corpus.targets.padded(rows)
        )
        right.append(network.logits(features).softmax(-1).gather(1, targets[:, None]))
    return 1 - torch.cat(right).mean().item()


class _Epochs(nn.Module):
    """A network, and how far it is through the batches. That is a buffer, so that a checkpoint holds it."""

    counts: Tensor
    position: Tensor  # the epoch, and the batch within it

    def __init__(self, network: TranslationNetwork, corpus: Corpus, tokens: int, seed: int) -> None:
        super().__init__()
        self.network, self.corpus, self.tokens, self.seed = network, corpus, tokens, seed
        counts = np.bincount(corpus.targets.tokens, minlength=network.shape.target_tokens)
        self.register_buffer("counts", torch.from_numpy(counts).float())
        self.register_buffer("position", torch.tensor([0, 0]))
        self._batches: dict[int, list[Rows]] = {}

    def _next_batch(self) -> Rows:
        epoch, number = self.position.tolist()
        if epoch not in self._batches:
            generator = np.random.default_rng([self.seed, epoch])
            self._batches = {epoch: self.corpus.batches(self.corpus.training, self.tokens, generator)}
        last = number + 1 == len(self._batches[epoch])
        self.position.copy_(torch.tensor([epoch + 1, 0] if last else [epoch, number + 1]))
        return self._batches[epoch][number]

    def loss(self, _: np.random.Generator) -> Tensor:
        network, rows = self.network, self._next_batch()
        rows = rows[ranks.share(len(rows))]
        source = self.corpus.sources.padded(rows)
        source[(torch.rand(source.shape) < BLANKING) & (source > END)] = UNKNOWN
        features, targets = features_and_targets(network, source, self.corpus.targets.padded(rows))
        weight = network.target_embedding.weight
        return sampled_loss(features, weight, network.bias, targets, self.counts, SMOOTHING)


def train_network(
    corpus: Corpus, recipe: Recipe, run: Run, device: torch.device
) -> tuple[TranslationNetwork, History]:
    with seeded(run.seed):
        network = build_within_limit(lambda: TranslationNetwork(recipe.shape))
    epochs = _Epochs(network, corpus, recipe.batch_tokens, run.seed).to(device)
    network.bias.data.copy_(
        ((epochs.counts + 1) / epochs.counts.sum()).log()
    )  # it starts knowing the frequencies
    held = corpus.batches(corpus.validation, 1024, np.random.default_rng(0))
    validate = (lambda: _chance_of_error(network, corpus, held)) if held else None
    return network, train(epochs, epochs.loss, validate, recipe.stage, run)
