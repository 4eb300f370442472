"""Under `torch.onnx.export`, layers become ONNX's own LSTM, GRU and RNN nodes, of any length."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gatework.cells.standard import BUILT_IN
from gatework.engine.backend import Backend, Query
from gatework.engine.call import Layout, Masks, Setup

# cell: (node, its gates by our names, attributes)
_NODES: dict[str, tuple[str, tuple[str, ...], dict[str, Any]]] = {
    "lstm": ("LSTM", ("input", "output", "forget", "candidate"), {}),
    "gru": ("GRU", ("update", "reset", "candidate"), {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", ("hidden",), {}),
    "rnn_relu": ("RNN", ("hidden",), {}),
}


def _refuse_what_onnx_lacks(setup: Setup, masks: Masks) -> None:
    lacking = {
        f"the cell {setup.outline.name}": setup.cell not in _NODES,
        "heads": setup.heads > 1,
        "proj_size": setup.variant.projected,
        "layer_norm": setup.variant.layer_norm,
        "zoneout": setup.zoneout,
        "recurrent_dropout in training mode": masks.keep is not None,
        "trace": setup.traced,
        "mask (use lengths)": masks.mask is not None,
        "reset": masks.reset is not None,
        "a PackedSequence (use lengths)": setup.layout == Layout.PACKED,
        "lengths or peephole with dynamo=False": torch.jit.is_tracing(),
    }
    if names := [name for name, used in lacking.items() if used]:
        raise NotImplementedError(f"ONNX's recurrent nodes cannot express {names[0]}")


def run(setup: Setup, masks: Masks, tensors: Sequence[Tensor]) -> list[Tensor]:
    """What `engine.run` returns, as one node. The initial states must be tensors."""
    _refuse_what_onnx_lacks(setup, masks)
    (node, order, attributes), cell = _NODES[setup.cell], BUILT_IN[setup.cell]
    x, states = tensors[0], tensors[1 : 1 + len(cell.states)]
    if setup.layout == Layout.SINGLE_STEP:
        x, states = x[None], [state[None] for state in states]
    elif setup.layout == Layout.BATCH_MAJOR:
        x = x.transpose(0, 1)  # onnxruntime lacks the nodes' batch-first layout
    names = ["weight_ih", "weight_hh", *(name for name, _ in setup.outline.parameters)]
    weights = tensors[1 + len(states) :]

    def joined(*wanted: str) -> Tensor | None:
        """(directions, ...), with gates in ONNX's order."""
        if wanted[0] not in names:
            return None
        directions = []
        for first in range(0, len(weights), len(names)):
            parts = [weights[first + names.index(name)] for name in wanted]
            if not wanted[0].startswith("peephole"):
                starts = [cell.gates.index(gate) * setup.hidden for gate in order]
                parts = [part[start : start + setup.hidden] for part in parts for start in starts]
            directions.append(torch.cat(parts))
        return torch.stack(directions)

    lengths = None if masks.lengths is None else masks.lengths.int()
    inputs = [x, joined("weight_ih"), joined("weight_hh"), joined("bias_ih", "bias_hh"), lengths, *states]
    inputs += [joined("peephole_input", "peephole_output", "peephole_forget")] * setup.variant.peephole
    attributes = attributes | {
        "hidden_size": setup.hidden,
        "direction": ("forward", "bidirectional")[setup.directions - 1],
    }
    if setup.cell == "rnn_relu":
        attributes["activations"] = ["Relu"] * setup.directions
    shapes = [(x.shape[0], setup.directions, x.shape[1], setup.hidden), *(state.shape for state in states)]
    output, *finals = torch.onnx.ops.symbolic_multi_out(
        node, inputs, attributes, dtypes=[x.dtype] * len(shapes), shapes=shapes
    )
    if lengths is not None:  # onnxruntime zeroes the state of an empty row
        finals = [torch.where(lengths[:, None] > 0, *pair) for pair in zip(finals, states, strict=True)]
    if setup.layout == Layout.SINGLE_STEP:
        return [final[0] for final in finals]
    output = output[:, 0] if setup.directions == 1 else torch.cat([output[:, 0], output[:, 1]], 2)
    return [output.transpose(0, 1) if setup.layout == Layout.BATCH_MAJOR else output, *finals]


class Onnx(Backend):
    name = "onnx"

    def run(self, setup: Setup, masks: Masks, tensors: Sequence[Tensor]) -> list[Tensor]:
        return run(setup, masks, tensors)

    def describe(self, query: Query) -> str:
        return "ONNX nodes"


BACKEND = Onnx()
