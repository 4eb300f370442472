"""Which parameters a layer of a cell has, and which parts of them the engine takes."""

import torch
from torch import Tensor, nn

from gatework.cells.program import Program
from gatework.layers.initialization import TORCH_NAMES


def fit_parameters(layer: nn.Module, program: Program, suffix: str, heads: int) -> None:
    """From torch's parameters for one direction of one layer to those that the cell reads."""
    like = getattr(layer, f"weight_ih{suffix}")
    hidden = len(like) // len(program.cell.gates)
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(program.cell.matrices, (hidden, hidden))
    shapes |= {name: (blocks * hidden,) for name, blocks in program.parameters if name not in TORCH_NAMES}
    for name in shapes:
        if hasattr(layer, name + suffix):
            raise ValueError(f"{name!r} cannot name a parameter: the layer has {name + suffix} already")
    if heads > 1:
        shapes["weight_hh"] = (len(like), getattr(layer, f"weight_hh{suffix}").shape[1] // heads)
    for name, shape in shapes.items():
        setattr(layer, name + suffix, nn.Parameter(like.new_empty(shape)))
    for name in unused(program):
        delattr(layer, name + suffix)


def engine_weights(program: Program) -> list[tuple[str, tuple[int, ...]]]:
    """One direction's weights in the engine's order: (name, the blocks of H rows in use or () for all)."""
    weights: list[tuple[str, tuple[int, ...]]] = [("weight_ih", ())]
    if program.recurrent_gates:
        is_whole = program.recurrent_gates == len(program.cell.gates)
        weights.append(("weight_hh", () if is_whole else program.recurrent_blocks))
    if program.variant.projected:
        weights.append(("weight_hr", ()))
    for _, matrix, _ in program.products:
        weights.append((matrix, ()) if isinstance(matrix, str) else ("weight_hh", (matrix,)))
    return weights + [(parameter.name, ()) for parameter in program.parameters]


def rows_of(weight: Tensor, blocks: tuple[int, ...], hidden: int) -> Tensor:
    if not blocks:
        return weight
    if blocks[-1] - blocks[0] + 1 == len(blocks):
        return weight[blocks[0] * hidden : (blocks[-1] + 1) * hidden]
    return torch.cat([weight[block * hidden : (block + 1) * hidden] for block in blocks])


def unused(program: Program) -> list[str]:
    """Those of torch's parameters that a layer of this cell lacks."""
    has_bias_hh = not program.variant.bias or "bias_hh" in dict(program.cell.parameters)
    return [] if program.has_weight_hh else ["weight_hh"] if has_bias_hh else ["weight_hh", "bias_hh"]
