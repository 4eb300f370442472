"""Starting values for one direction of one layer."""

import torch
from torch import Tensor, nn

from gatework.cells.program import Program
from gatework.layers.options import Options

TORCH_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")  # in torch's order


@torch.no_grad()
def initialize(weights: dict[str, Tensor], program: Program, options: Options, hidden_size: int) -> None:
    """`weights` go by name without the layer's suffix."""
    if weights["weight_ih"].is_meta:
        return
    gates = program.cell.gates
    for name in filter(weights.__contains__, TORCH_NAMES):
        weight = weights[name]
        if options.init == "torch":
            nn.init.uniform_(weight, -(hidden_size**-0.5), hidden_size**-0.5)
        elif name.startswith("bias"):
            weight.zero_()
        else:
            for block in weight.chunk(1 if name == "weight_hr" else len(gates)):
                (nn.init.xavier_uniform_ if name == "weight_ih" else _orthogonal)(block)
    if "bias_ih" in weights:
        _set_gate_biases(weights, gates, options)
    for name, _, init in program.parameters:
        if name in weights and name not in TORCH_NAMES:
            init(weights[name]) if callable(init) else weights[name].fill_(init)


def _orthogonal(block: Tensor) -> None:
    # QR has no kernels for 16-bit floats.
    block.copy_(
        nn.init.orthogonal_(torch.empty_like(block, dtype=torch.promote_types(block.dtype, torch.float32)))
    )


def _set_gate_biases(weights: dict[str, Tensor], gates: tuple[str, ...], options: Options) -> None:
    first, second = (
        dict(zip(gates, weights[name].chunk(len(gates)), strict=True)) for name in ("bias_ih", "bias_hh")
    )
    if options.init == "chrono":
        # Tallec and Ollivier (2018): memories whose lifetimes are spread evenly up to max_lag.
        assert options.max_lag is not None
        keeping = first["forget" if "forget" in gates else "update"].uniform_(1, options.max_lag - 1).log_()
        if "input" in gates:
            first["input"].copy_(-keeping)
    elif "forget" in gates and (options.init == "default" or options.forget_bias is not None):
        first["forget"].fill_(1.0 if options.forget_bias is None else options.forget_bias)
        second["forget"].zero_()
