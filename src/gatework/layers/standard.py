"""`LSTM`, `GRU` and `RNN`. They derive from `nn.RNNBase`, since torch.compile refuses any `nn.LSTM`."""

from collections.abc import Sequence
from typing import Any, Unpack

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from gatework import cells
from gatework.engine import Layout
from gatework.layers.options import Keywords
from gatework.layers.raggedness import check_lengths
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

    def flatten_parameters(self) -> None:
        if self.heads == 1:  # cuDNN knows only dense recurrent weights
            super().flatten_parameters()

    def _torch_operator(self, request: Request) -> tuple[Tensor, Sequence[Tensor]]:
        if torch.compiler.is_compiling():
            weights: list[Any] = [getattr(self, name) for name in self._flat_weights_names]
        else:
            self._update_flat_weights()  # cuDNN wants them in one buffer
            weights = self._flat_weights
        (x, _, _, masks, layout, *_), states = request, self._explicit_states(request)
        # cuDNN has no backward pass in eval mode, so that is training without dropout.
        mode = (self.dropout * self.training, self.training or torch.is_grad_enabled())

        def operator(*input: Any, hx: Sequence[Tensor], **layout: bool) -> Any:
            rest = (weights, self.bias, self.num_layers, *mode, self.bidirectional)
            return getattr(torch, self._cell.name)(*input, hx if len(hx) > 1 else hx[0], *rest, **layout)

        if layout == Layout.PACKED:
            output, *finals = operator(x, masks.batch_sizes, hx=states)
        elif masks.lengths is None:
            output, *finals = operator(x, hx=states, batch_first=self.batch_first)
        else:
            output, finals = _packing(operator, x, masks.lengths, states, self.batch_first)
        return output, finals


def _packing(operator: Any, x: Tensor, lengths: Tensor, states: Sequence[Tensor], batch_first: bool) -> Any:
    """`lengths` by way of a PackedSequence. An empty row takes one step, which is undone."""
    lengths = lengths.cpu()
    check_lengths(lengths, x.shape[batch_first])
    real = (lengths > 0).to(x.device)[:, None]
    by_row = real[..., None] if batch_first else real
    packed: Any = pack_padded_sequence(torch.where(by_row, x, 0), lengths.clamp(min=1), batch_first, False)
    data, *finals = operator(*packed[:2], hx=[state[:, packed.sorted_indices] for state in states])
    output, _ = pad_packed_sequence(
        packed._replace(data=data), batch_first, total_length=x.shape[batch_first]
    )
    finals = [
        torch.where(real, new[:, packed.unsorted_indices], old)
        for new, old in zip(finals, states, strict=True)
    ]
    return torch.where(by_row, output, 0), finals


class LSTM(StandardLayer):
    """`torch.nn.LSTM` on fused kernels, with the same arguments, results and `state_dict`.

    `output, (h, c) = layer(x, hx)` takes x of (T, B, I), for T steps and B rows. It returns an output of
    (T, B, directions * H), and final states of (layers * directions, B, H).

    Args:
        input_size: I, the features of each step.
        hidden_size: H, the units of each state.
        num_layers: layers in the stack. Each reads the output of the one below.
        bias: whether there are biases, `bias_ih` and `bias_hh`.
        batch_first: input and output are (B, T, ·) and not (T, B, ·). States keep their shape.
        dropout: the probability of dropout on the output of each layer but the last, in training.
        bidirectional: each layer also runs from the last step to the first, which doubles its output's width.
        proj_size: if not 0, the hidden state and the output are projected from H to this width.
        device: where the parameters are made.
        dtype: the parameters' dtype.

    Keyword Args:
        init (str): "default" is Xavier for the input, orthogonal for the recurrence, and a forget bias of 1.
            "torch" makes torch's draws for a seed. "chrono" spreads the forget biases up to `max_lag`.
        forget_bias (float | None): the sum of the forget gate's two biases. None leaves it to `init`.
        max_lag (int | None): for `init="chrono"`, the most steps that the layer should remember.
        layer_norm (bool): normalise each gate's product, and the cell state, over the H units.
        peephole (bool): the input, forget and output gates also read the cell state.
        recurrent_dropout (float): the probability of dropout on the hidden state that enters the recurrent
            product, with one mask for all steps of a row.
        zoneout (float): the probability that a unit keeps its old state at a step.
        heads (int): blocks on the diagonal of the recurrent weights; `weight_hh` is (4 * H, H / heads).
        recompute (bool): keep only checkpoints for the backward pass. Gradients stay exact.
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
    """`torch.nn.GRU` on fused kernels, with the same arguments, results and `state_dict`.

    `output, h = layer(x, hx)` takes x of (T, B, I), for T steps and B rows. It returns an output of
    (T, B, directions * H), and a final state of (layers * directions, B, H).

    Args:
        input_size: I, the features of each step.
        hidden_size: H, the units of each state.
        num_layers: layers in the stack. Each reads the output of the one below.
        bias: whether there are biases, `bias_ih` and `bias_hh`.
        batch_first: input and output are (B, T, ·) and not (T, B, ·). States keep their shape.
        dropout: the probability of dropout on the output of each layer but the last, in training.
        bidirectional: each layer also runs from the last step to the first, which doubles its output's width.
        device: where the parameters are made.
        dtype: the parameters' dtype.
        reset_after: the reset gate acts on the recurrent product, as torch's does. If false it acts on the
            hidden state before the product, as in the first GRU and ONNX's default.
        **keywords: those of `LSTM`, except `peephole` and `forget_bias`.
    """

    reset_after = True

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
        *,
        reset_after: bool = True,
        **keywords: Unpack[Keywords],
    ) -> None:
        _refuse_projection(keywords)
        if not reset_after:
            self.reset_after = False
        sizes = (input_size, hidden_size, num_layers)
        self._build(keywords, "GRU", *sizes, bias, batch_first, dropout, bidirectional, 0, device, dtype)

    @property
    def _cell(self) -> cells.Cell:
        return cells.gru if self.reset_after else cells.gru_reset_before

    def _is_plain(self) -> bool:
        return self.reset_after and super()._is_plain()

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self.reset_after else ", reset_after=False")


class RNN(StandardLayer):
    """`torch.nn.RNN` on fused kernels, with the same arguments, results and `state_dict`.

    `output, h = layer(x, hx)` takes x of (T, B, I), for T steps and B rows. It returns an output of
    (T, B, directions * H), and a final state of (layers * directions, B, H).

    Args:
        input_size: I, the features of each step.
        hidden_size: H, the units of each state.
        num_layers: layers in the stack. Each reads the output of the one below.
        nonlinearity: "tanh" or "relu".
        bias: whether there are biases, `bias_ih` and `bias_hh`.
        batch_first: input and output are (B, T, ·) and not (T, B, ·). States keep their shape.
        dropout: the probability of dropout on the output of each layer but the last, in training.
        bidirectional: each layer also runs from the last step to the first, which doubles its output's width.
        device: where the parameters are made.
        dtype: the parameters' dtype.
        **keywords: those of `LSTM`, except `peephole`, `forget_bias` and `init="chrono"`.
    """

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
