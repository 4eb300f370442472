"""Layers of cells that torch lacks: a user's own, `MinGRU` and `SLSTM`."""

from collections.abc import Mapping
from typing import Any, Unpack

import torch
from torch import nn

from gatework import cells
from gatework.cells import Cell
from gatework.layers.base import Fused
from gatework.layers.options import Keywords
from gatework.layers.sequence import SequenceLayer
from gatework.layers.single_step import StepLayer


class _OfCell(Fused):
    cell: Cell

    def _take(self, cell: Cell, constants: Mapping[str, Any] | None) -> None:
        if not isinstance(cell, Cell):
            raise TypeError(f"cell must be a function decorated with @gatework.cell(gates=...), got {cell!r}")
        # Straight into `__dict__`, since this comes before torch's constructor.
        self.__dict__.update(cell=cell, _constants=dict(constants or {}))

    @property
    def _cell(self) -> Cell:
        return self.cell

    def _is_plain(self) -> bool:
        return False

    def _name_and(self, arguments: str) -> str:
        constants = f", constants={self._constants}" if self._constants else ""
        return f"{self.cell.name}, {arguments}{constants}"


class Recurrent(_OfCell, SequenceLayer):
    """A stack of layers of your own cell, on fused kernels.

    The call and the weights' names are those of `gatework.LSTM`. The state is a tensor, or a tuple if the
    cell has several. The cell is traced now, so the layer keeps the values that its globals have now.

    Args:
        cell: a function decorated with `gatework.cell`.
        input_size: I, the features of each step.
        hidden_size: H, the units of each state.
        num_layers, bias, batch_first, dropout, bidirectional, device, dtype: as for `torch.nn.LSTM`.
        constants: values for the cell's keyword-only arguments, by name.
        **keywords: those of `gatework.LSTM`, such as `heads` and `recompute`.

    Raises:
        UnsupportedOperation: the cell does something that cannot be fused.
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
        *,
        constants: Mapping[str, Any] | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__()
        self._take(cell, constants)
        # A weightless torch layer checks the arguments, and gives the names and shapes for one gate.
        arguments = (input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)
        model = nn.RNNBase("RNN_TANH", *arguments, device="meta")
        self.__dict__.update({name: getattr(model, name) for name in model.__constants__ if name != "mode"})
        self._arguments = model.extra_repr()
        for name, weight in model.named_parameters():
            shape = (len(cell.gates) * hidden_size, *weight.shape[1:])
            self.register_parameter(name, nn.Parameter(torch.empty(shape, device=device, dtype=dtype)))
        self._adopt(keywords)
        self.reset_parameters()

    def extra_repr(self) -> str:
        return self._name_and(self._arguments + super().extra_repr())


class RecurrentCell(_OfCell, StepLayer):
    """One step of your own cell for each call, as `LSTMCell` is of the LSTM.

    Args:
        cell: a function decorated with `gatework.cell`.
        input_size: I, the features of the input.
        hidden_size: H, the units of each state.
        bias, device, dtype: as for `torch.nn.LSTMCell`.
        constants: values for the cell's keyword-only arguments, by name.
        **keywords: those of `gatework.LSTM`, but for `recurrent_dropout`.
    """

    def __init__(
        self,
        cell: Cell,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        constants: Mapping[str, Any] | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        self._take(cell, constants)
        self._build(keywords, input_size, hidden_size, bias, device=device, dtype=dtype)

    def extra_repr(self) -> str:
        return self._name_and(super().extra_repr())


class _BuiltIn(Recurrent):
    def __init__(
        self,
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
        arguments = (input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)
        super().__init__(self.cell, *arguments, device, dtype, **keywords)

    def _name_and(self, arguments: str) -> str:
        return arguments


class MinGRU(_BuiltIn):
    """minGRU (Feng et al., 2024), with the call of `GRU`.

    `h = (1 - z) * h + z * n`, where the gate `z` and the candidate `n` come from the input alone, so there
    is no `weight_hh`. `weight_ih` is (2 * H, I), with the rows for `z` first.

    Args:
        input_size: I, the features of each step.
        hidden_size: H, the units of each state.
        num_layers, bias, batch_first, dropout, bidirectional, device, dtype: as for `GRU`.
        **keywords: those of `LSTM`, except `peephole`, `forget_bias` and `heads`.
    """

    cell = cells.min_gru


class SLSTM(_BuiltIn):
    """xLSTM's sLSTM (Beck et al., 2024), with the call of `LSTM`.

    Its state is (hidden, cell, normalizer, stabilizer), each (layers * directions, B, H). Its gates are in
    the LSTM's order.

    Args:
        input_size: I, the features of each step.
        hidden_size: H, the units of each state.
        num_layers, bias, batch_first, dropout, bidirectional, device, dtype: as for `GRU`.
        **keywords: those of `LSTM`, usually with `heads`.
    """

    cell = cells.slstm
