"""`Recurrent`: a user's own cell as a full layer."""

from typing import Any, Unpack

import torch
from torch import nn

from gatework.cells import Cell
from gatework.layers.options import Keywords
from gatework.layers.sequence import SequenceLayer


class Recurrent(SequenceLayer):
    """A stack of layers of `cell`, a function decorated with `gatework.cell`, on fused kernels.

    The other arguments, the call, and the weights' names are those of `gatework.LSTM`. The state is
    a tensor, or a tuple if the cell has several.
    """

    def __init__(
        self,
        cell: Cell,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__()
        if not isinstance(cell, Cell):
            raise TypeError(f"cell must be a function decorated with @gatework.cell(gates=...), got {cell!r}")
        # A weightless torch layer checks the arguments, and gives the names and shapes for one gate.
        arguments = (input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)
        model = nn.RNNBase("RNN_TANH", *arguments, device="meta")
        self.__dict__.update({name: getattr(model, name) for name in model.__constants__ if name != "mode"})
        self.cell, self._arguments = cell, model.extra_repr()
        for name, weight in model.named_parameters():
            shape = (len(cell.gates) * hidden_size, *weight.shape[1:])
            self.register_parameter(name, nn.Parameter(torch.empty(shape, device=device, dtype=dtype)))
        self._adopt(keywords)
        self.reset_parameters()

    @property
    def _cell(self) -> Cell:
        return self.cell

    def _is_plain(self) -> bool:
        return False

    def extra_repr(self) -> str:
        return f"{self.cell.name}, {self._arguments}{super().extra_repr()}"
