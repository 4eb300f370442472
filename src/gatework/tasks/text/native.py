"""A language model as native code: code points in, the probabilities of each next character out."""

from functools import partial

import numpy as np
import torch

from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.native.blocks import embedding_stage, softmax_stage
from gatework.engine.cpu.native.files import Interface
from gatework.engine.cpu.native.layers import layer_stage
from gatework.layers.freezing import frozen_layers
from gatework.tasks.export.graph import largest_gap
from gatework.tasks.export.native import NativeModel, Run, linear_stage
from gatework.tasks.text.alphabet import UNKNOWN
from gatework.tasks.text.language_model import LanguageModel

_ABOUT = (
    "Reads the next `steps` Unicode code points of a text; a line ends with 10 alone. Writes y, "
    "(steps, $OUTPUTS): after each, the probability of each character of the alphabet below. The rest of 1 "
    "is that of any other. y may be NULL, which reads a prompt faster."
)


@torch.no_grad()
def build(model: LanguageModel, target: Target, precision: str) -> NativeModel:
    network, codes = model.network_, [*map(ord, model.alphabet_.characters)]
    table = network.embedding(torch.arange(network.shape.tokens, device=network.bias.device))
    stages = [embedding_stage(target, codes, table.numpy(force=True), precision)]
    _, start = network.recurrent(table[UNKNOWN][None])  # a text starts with the unknown token
    for index, layer in enumerate(frozen_layers(network.recurrent, precision)):
        initial = [
            state[index].numpy(force=True) for state in (start if isinstance(start, tuple) else [start])
        ]
        stages.append(layer_stage(target, layer, 1, initial=initial))
    if network.projection is not None:
        stages.append(linear_stage(target, network.projection.weight, None, precision))
    stages.append(linear_stage(target, network.output_weight, network.bias, precision))
    stages.append(softmax_stage(target, network.shape.tokens, dropped=1))
    interface = Interface(_ABOUT, {"OUTPUTS": len(codes)}, "int32_t", tables={"alphabet": codes})
    return NativeModel(stages, interface, partial(_difference, model))


@torch.no_grad()
def _difference(model: LanguageModel, run: Run, random: np.random.Generator) -> float:
    """On the model's own writing, with an unknown character in it."""
    written = model.generate(length=300, temperature=1, seed=0)
    text = f"{written[:200]}\U0010ffff{written[200:]}"
    tokens = torch.tensor([UNKNOWN, *model.alphabet_.encode(text)], device=model.network_.bias.device).long()
    expected = model.network_(tokens[:, None])[0][1:, 0].softmax(1)[:, 1:]
    return largest_gap(
        run(np.split(np.array([*map(ord, text)], np.int32), [1, 9])), expected.numpy(force=True)
    )
