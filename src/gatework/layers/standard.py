"""`LSTM`, `GRU` and `RNN`. They derive from `nn.RNNBase`, since torch.compile refuses any `nn.LSTM`."""

from collections.abc import Sequence
from typing import Any, Unpack

import torch
from torch import Tensor, nn

from gatework import cells
from gatework.engine import Layout
from gatework.layers.options import Keywords
from gatework.layers.sequence import Request, SequenceLayer

_CELLS = {"LSTM": cells.lstm, "GRU": cells.gru, "RNN_TANH": cells.rnn_tanh, "RNN_RELU": cells.rnn_relu}


class StandardLayer(SequenceLayer, nn.RNNBase):
    def _build(self, keywords: Keywords, *arguments: Any) -> None:
        nn.RNNBase.__init__(self, *arguments)
        self._adopt(keywords)
        self.reset_parameters()

    @property
    def _cell(self) -> cells.Cell:
        return _CELLS[self.mode]

    def _torch_operator(self, request: Request) -> tuple[Tensor, Sequence[Tensor]]:
        if torch.compiler.is_compiling():
            weights: list[Any] = [getattr(self, name) for name in self._flat_weights_names]
        else:
            self._update_flat_weights()  # cuDNN wants them in one buffer
            weights = self._flat_weights
        states, operator = self._explicit_states(request), getattr(torch, self._cell.name)
        hx = states if len(states) > 1 else states[0]
        rest = (
            hx,
            weights,
            self.bias,
            self.num_layers,
            self.dropout,
            self.training,
            self.bidirectional,
        )
        if request.layout == Layout.PACKED:
            output, *finals = operator(request.x, request.extras.batch_sizes, *rest)
        else:
            output, *finals = operator(request.x, *rest, self.batch_first)
        return output, finals


class LSTM(StandardLayer):
    """`torch.nn.LSTM` on fused kernels. It takes the same arguments and the same `state_dict`.

    Keyword arguments of its own:
        init: "default" (Xavier, orthogonal, forget bias 1), "torch", or "chrono" with `max_lag`.
        forget_bias: the sum of the two forget bias slices.
        layer_norm, peephole: variants of the cell.
        recurrent_dropout, zoneout: probabilities.
        recompute: keep only checkpoints for the backward pass. Gradients stay exact.
    """

    # For subclasses that were written against torch's.
    check_forward_args: Any = nn.LSTM.check_forward_args
    get_expected_cell_size: Any = nn.LSTM.get_expected_cell_size
    permute_hidden: Any = nn.LSTM.permute_hidden

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        sizes = (input_size, hidden_size, num_layers)
        self._build(
            keywords, "LSTM", *sizes, bias, batch_first, dropout, bidirectional, proj_size, device, dtype
        )


def _refuse_projection(keywords: Any) -> None:
    if "proj_size" in keywords:
        raise ValueError("proj_size argument is only supported for LSTM, not RNN or GRU")


class GRU(StandardLayer):
    """`torch.nn.GRU` on fused kernels, with the keyword arguments of `LSTM`."""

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
        _refuse_projection(keywords)
        sizes = (input_size, hidden_size, num_layers)
        self._build(keywords, "GRU", *sizes, bias, batch_first, dropout, bidirectional, 0, device, dtype)


class RNN(StandardLayer):
    """`torch.nn.RNN` on fused kernels, with the keyword arguments of `LSTM`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        _refuse_projection(keywords)
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"Unknown nonlinearity '{nonlinearity}'. Select from 'tanh' or 'relu'.")
        self.nonlinearity = nonlinearity
        mode, sizes = f"RNN_{nonlinearity.upper()}", (input_size, hidden_size, num_layers)
        self._build(keywords, mode, *sizes, bias, batch_first, dropout, bidirectional, 0, device, dtype)
