"""Starting values for one direction of one layer."""

import torch
from torch import Tensor, nn

from gatework.cells.step import Initial, Usage
from gatework.layers.options import Options

TORCH_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")  # in torch's order


@torch.no_grad()
def initialize(weights: dict[str, Tensor], gates: tuple[str, ...], usage: Usage, options: Options) -> None:
    """`weights` go by name without the layer's suffix. `usage` has the cell's own starting values."""
    if weights["weight_ih"].is_meta:
        return
    bound = (len(weights["weight_ih"]) // len(gates)) ** -0.5
    blocks = {"weight_ih": len(gates), "weight_hh": len(gates) * options.heads}
    own = {name: init for name, (_, init) in usage.parameters.items() if name not in TORCH_NAMES}
    for name in filter(weights.__contains__, (*TORCH_NAMES, *usage.matrices)):
        weight = weights[name]
        if options.init == "torch":
            nn.init.uniform_(weight, -bound, bound)
        elif name.startswith("bias_"):
            weight.zero_()
        else:
            for block in weight.chunk(blocks.get(name, 1)):
                (nn.init.xavier_uniform_ if name == "weight_ih" else _orthogonal)(block)
    if "bias_ih" in weights:
        _set_gate_biases(weights, gates, options)
    for name, init in (own | usage.matrices).items():
        if name in weights and init is not None:
            _start(name, weights[name], init)


def _start(name: str, weight: Tensor, init: Initial) -> None:
    if isinstance(init, int | float):
        weight.fill_(init)
        return
    values: object = init
    if callable(init):
        # NaN shows whether the function fills its argument, or only returns values.
        blank = torch.full_like(weight, torch.nan)
        returned = init(blank)
        values = returned if blank.isnan().all() and returned is not None else blank
    given = torch.as_tensor(values, dtype=weight.dtype, device=weight.device)
    if given.numel() != 1 and given.shape != weight.shape:
        raise ValueError(f"the init of {name!r} has shape {tuple(given.shape)}, not {tuple(weight.shape)}")
    if given.isnan().any():
        raise ValueError(
            f"the init of {name!r} leaves entries unset or NaN. "
            "A function must fill all of its argument, or return the values"
        )
    weight.copy_(given.squeeze())


def _orthogonal(block: Tensor) -> None:
    # QR has no kernels for 16-bit floats.
    block.copy_(
        nn.init.orthogonal_(torch.empty_like(block, dtype=torch.promote_types(block.dtype, torch.float32)))
    )


def _set_gate_biases(weights: dict[str, Tensor], gates: tuple[str, ...], options: Options) -> None:
    biases = dict(zip(gates, weights["bias_ih"].chunk(len(gates)), strict=True))
    if options.init == "chrono":
        # Tallec and Ollivier (2018): memories whose lifetimes are spread evenly up to max_lag.
        assert options.max_lag is not None
        keeping = next(biases[name] for name in ("forget", "update", "input") if name in gates)
        keeping.uniform_(1, options.max_lag - 1).log_()
        if "input" in gates:
            biases["input"].copy_(-keeping)
    elif "forget" in gates and (options.init == "default" or options.forget_bias is not None):
        biases["forget"].fill_(1.0 if options.forget_bias is None else options.forget_bias)
        if "bias_hh" in weights:
            weights["bias_hh"].chunk(len(gates))[gates.index("forget")].zero_()
