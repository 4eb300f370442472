"""Training on sentence pairs."""

import numpy as np
import torch
from torch import Tensor, nn

from gatework.tasks.blocks.batches import Rows
from gatework.tasks.blocks.softmax import sampled_loss
from gatework.tasks.model_file import build_within_limit
from gatework.tasks.training import ranks
from gatework.tasks.training.loop import History, Run, seeded, train
from gatework.tasks.training.sampler import Sampler
from gatework.tasks.translate.corpus import Corpus
from gatework.tasks.translate.network import TranslationNetwork
from gatework.tasks.translate.recipe import Recipe
from gatework.tasks.translate.subwords import END, PAD, START, UNKNOWN

SMOOTHING = 0.1
WORD_DROPOUT = (
    0.05  # the share of source tokens shown as unknown, so that the network learns to read past one
)


def features_and_targets(
    network: TranslationNetwork, source: Tensor, target: Tensor
) -> tuple[Tensor, Tensor]:
    """With teacher forcing: (N, width) and (N,), for the N tokens of the targets."""
    source, target = source.to(network.bias.device), target.to(network.bias.device)
    previous = nn.functional.pad(target[:, :-1], (1, 0), value=START)
    features = network.decode(previous, network.encode(source)).features
    real = (target.flatten() != PAD).nonzero()[:, 0]
    return features.flatten(0, 1).index_select(0, real), target.flatten()[real]


def _error_probability(network: TranslationNetwork, corpus: Corpus, batches: list[Rows]) -> float:
    """The mean probability given to wrong tokens. Cross-entropy starts to rise while BLEU still improves."""
    right = []
    for rows in batches:
        features, targets = features_and_targets(
            network, corpus.sources.padded(rows), corpus.targets.padded(rows)
        )
        right.append(network.logits(features).softmax(-1).gather(1, targets[:, None]))
    return 1 - torch.cat(right).mean().item()


def train_network(
    corpus: Corpus, recipe: Recipe, run: Run, device: torch.device, earlier: TranslationNetwork | None
) -> tuple[TranslationNetwork, History]:
    """A warm start begins from an `earlier` network."""
    with seeded(run.seed):
        network = build_within_limit(lambda: TranslationNetwork(recipe.shape)).to(device)
    counts = (
        torch.from_numpy(np.bincount(corpus.targets.tokens, minlength=len(network.bias))).float().to(device)
    )
    network.bias.data.copy_(((counts + 1) / counts.sum()).log())  # it starts out knowing the frequencies
    if earlier:
        network.load_state_dict(earlier.state_dict())
        counts += 1  # so that the sampled softmax still draws the tokens that the new text lacks

    def plan(epoch: int, _: np.random.Generator) -> list[Rows]:
        return corpus.batches(corpus.training, recipe.batch_tokens, np.random.default_rng([run.seed, epoch]))

    sampler = Sampler(plan)

    def loss(generator: np.random.Generator) -> Tensor:
        rows = sampler.next(generator)
        rows = rows[ranks.shard(len(rows))]
        source = corpus.sources.padded(rows)
        source[(torch.rand(source.shape) < WORD_DROPOUT) & (source > END)] = UNKNOWN
        features, targets = features_and_targets(network, source, corpus.targets.padded(rows))
        weight = network.target_embedding.weight
        return sampled_loss(features, weight, network.bias, targets, counts, SMOOTHING)

    held = corpus.batches(corpus.validation, 1024, np.random.default_rng(0))
    validate = (lambda: _error_probability(network, corpus, held)) if held else None
    return network, train(network, loss, validate, recipe.stage, run, sampler)
