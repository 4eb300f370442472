"""ONNX's LSTM, GRU and RNN nodes, which runtimes have fast kernels for."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from gatework.engine.call import Layout, Masks, Setup, Tensors
from gatework.engine.onnx import torchscript

# cell: (node, the positions of its gates among ours, attributes)
_NODES: dict[str, tuple[str, tuple[int, ...], dict[str, Any]]] = {
    "lstm": ("LSTM", (0, 3, 1, 2), {}),
    "gru": ("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    "gru_reset_before": ("GRU", (1, 0, 2), {"linear_before_reset": 0}),
    "rnn_tanh": ("RNN", (0,), {}),
    "rnn_relu": ("RNN", (0,), {}),
}


def fits(setup: Setup, masks: Masks) -> bool:
    variant = setup.variant
    return (
        setup.cell in _NODES
        and not (variant.projected or variant.layer_norm or setup.zoneout or setup.traced or setup.heads > 1)
        and all(flags is None for flags in (masks.mask, masks.reset, masks.keep))
    )


def run(setup: Setup, masks: Masks, tensors: Tensors) -> list[Tensor]:
    """What `engine.run` returns, as one node."""
    node, order, attributes = _NODES[setup.cell]
    x, states = tensors[0], tensors[1 : 1 + setup.outline.states]
    if setup.layout == Layout.SINGLE_STEP:
        x, states = x[None], [state[None] for state in states]
    elif setup.layout == Layout.BATCH_MAJOR:
        x = x.transpose(0, 1)  # onnxruntime lacks the nodes' batch-first layout
    weights, each = tensors[1 + len(states) :], len(setup.weight_shapes())
    directions = [_inputs(setup, order, weights[n * each :][:each]) for n in range(setup.directions)]
    stacked = {key: torch.stack([direction[key] for direction in directions]) for key in directions[0]}
    lengths = None if masks.lengths is None else masks.lengths.int()
    inputs = [x, stacked["W"], stacked["R"], stacked.get("B"), lengths, *states]
    inputs += [stacked["P"]] if "P" in stacked else []
    direction = ("forward", "bidirectional")[setup.directions - 1]
    attributes = attributes | {"hidden_size": setup.hidden, "direction": direction}
    if setup.cell == "rnn_relu":
        attributes["activations"] = ["Relu"] * setup.directions
    shapes = [(x.shape[0], setup.directions, x.shape[1], setup.hidden), *(state.shape for state in states)]
    if torch.jit.is_tracing():
        write = partial(torchscript.write_node, node, attributes, len(shapes))
        output, *finals = torchscript.call(write, shapes, inputs)
    else:
        output, *finals = torch.onnx.ops.symbolic_multi_out(
            node, inputs, attributes, dtypes=[x.dtype] * len(shapes), shapes=shapes
        )
    if lengths is not None:  # onnxruntime zeroes the state of an empty row
        finals = [torch.where(lengths[:, None] > 0, *pair) for pair in zip(finals, states, strict=True)]
    if setup.layout == Layout.SINGLE_STEP:
        return [final[0] for final in finals]
    output = output[:, 0] if setup.directions == 1 else torch.cat([output[:, 0], output[:, 1]], 2)
    return [output.transpose(0, 1) if setup.layout == Layout.BATCH_MAJOR else output, *finals]


def _inputs(setup: Setup, order: tuple[int, ...], weights: Tensors) -> dict[str, Tensor]:
    """One direction's weights, by ONNX's names and in its order of gates."""
    count, hidden = 2 + len(setup.outline.blocked), setup.hidden
    named = dict(zip((name for name, _ in setup.outline.parameters), weights[count:], strict=True))

    def reordered(*parts: Tensor) -> Tensor:
        return torch.cat([part[gate * hidden : (gate + 1) * hidden] for part in parts for gate in order])

    # A GRU that resets first gets its candidate's block of weight_hh as a further matrix.
    inputs = {"W": reordered(weights[0]), "R": reordered(torch.cat(list(weights[1:count])))}
    if setup.variant.bias:
        inputs["B"] = reordered(named["bias_ih"], named["bias_hh"])
    if setup.variant.peephole:
        inputs["P"] = torch.cat([named[f"peephole_{gate}"] for gate in ("input", "output", "forget")])
    return inputs
