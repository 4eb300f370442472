"""`LSTMCell`, `GRUCell` and `RNNCell`: one step for each call."""

from typing import Any, Unpack

import torch
from torch import Tensor, nn

from gatework import cells, engine
from gatework.engine import NO_MASKS, Layout, Route
from gatework.layers.base import Fused, State, check_like
from gatework.layers.extras import Extras, laid_out
from gatework.layers.options import Keywords
from gatework.layers.precision import of_products


class StepLayer(Fused, nn.RNNCellBase):
    def _build(
        self, keywords: Keywords, input_size: int, hidden_size: int, bias: bool, **factory: Any
    ) -> None:
        if keywords.get("recurrent_dropout"):
            raise ValueError(
                "recurrent_dropout keeps one mask for all steps, so it needs a layer, not a cell module"
            )
        nn.RNNCellBase.__init__(self, input_size, hidden_size, bias, len(self._cell.gates), **factory)
        self._adopt(keywords)
        self.reset_parameters()

    def _suffixes(self) -> list[list[str]]:
        return [[""]]

    def forward(self, input: Tensor, hx: State = None, *, extras: Extras = None) -> State:
        """Returns the state after one step.

        Args:
            input: (B, I) or (I,).
            hx: the state before it, (B, H) or (H,), or a tuple of them. Zeros by default.
            extras: the side inputs that the cell reads with `step.extra`, by name. Each broadcasts to (B, H).
        """
        key, results = self._again(input, hx) if extras is None else (None, None)
        if results is not None:
            return results
        if isinstance(input, torch.fx.Proxy):
            return self._as_fx_node(input, hx, extras=extras)
        route, tensors = self._request(input, hx, extras)
        if route.backend is engine.TORCH:
            x, *states = tensors[: 1 + len(self._cell.states)]
            weights = (self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
            new = getattr(torch, f"{self._cell.name}_cell")(
                x, states if len(states) > 1 else states[0], *weights
            )
            results = new if len(states) > 1 else (new,)
        else:
            setup = route.query.setup
            masks = self._with_noise(NO_MASKS, setup, 0, input)
            results = engine.run(route, setup, masks, tensors)
            self._remember(key, route)
        if input.dim() == 1:
            results = [result.squeeze(0) for result in results]
        return results[0] if len(results) == 1 else tuple(results)

    def _request(self, input: Tensor, hx: State, extras: Extras = None) -> tuple[Route, list[Any]]:
        weights, dimensions = self._weights(0), input.dim()
        if dimensions not in (1, 2):
            raise ValueError(
                f"{type(self).__name__}: Expected input to be 1D or 2D, got {dimensions}D instead"
            )
        x = check_like("The input", input if dimensions == 2 else input.unsqueeze(0), weights[0])
        batch, features = x.shape
        if features != self.input_size:
            raise RuntimeError(
                f"input has inconsistent input_size: got {features} expected {self.input_size}"
            )
        shape = (batch, self.hidden_size)
        states: list[Any] = [None] * len(self._cell.states) if hx is None else list(self._states_from(hx))
        for index, state in enumerate(states if hx is not None else ()):
            state = state if dimensions == 2 else state.unsqueeze(0)
            if state.shape != shape:
                self._refuse_state(index, states[index], batch)
            states[index] = check_like("The state", state, weights[0])
        if extras is not None or self._extra_names:
            side = laid_out(self._extra_names, extras, input, self.hidden_size, weights[0])
            weights = [each.expand(shape) for each in side] + weights
        precision = of_products(x, states + weights, self._precision)
        setup = self._setup(self.input_size, 1, Layout.SINGLE_STEP, False, self.training, precision)
        route = engine.choose(setup, NO_MASKS, x, states + weights, self._is_plain())
        if hx is None and route.needs_states:
            states = [x.new_zeros(shape) for _ in states]
        return route, [x, *states, *weights]

    def _refuse_state(self, index: int, state: Tensor, batch: int) -> None:
        if state.dim() not in (1, 2):
            name = "hidden" if len(self._cell.states) == 1 else f"hx[{index}]"
            raise ValueError(
                f"{type(self).__name__}: Expected {name} to be 1D or 2D, got {state.dim()}D instead"
            )
        if state.shape[-1] != self.hidden_size:
            raise RuntimeError(
                f"hidden{index} has inconsistent hidden_size: "
                f"got {state.shape[-1]}, expected {self.hidden_size}"
            )
        if state.dim() == 2 and len(state) != batch:
            raise RuntimeError(
                f"Input batch size {batch} doesn't match hidden{index} batch size {len(state)}"
            )
        raise RuntimeError(f"hidden{index} is {state.dim()}D, but the input is {3 - state.dim()}D")


class _Gated(StepLayer):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        self._build(keywords, input_size, hidden_size, bias, device=device, dtype=dtype)


class LSTMCell(_Gated, nn.LSTMCell):
    """`torch.nn.LSTMCell` on fused kernels: `h, c = cell(x, (h, c))`, with x of (B, I) and states of (B, H).

    Args:
        input_size: I, the features of the input.
        hidden_size: H, the units of each state.
        bias: whether there are biases, `bias_ih` and `bias_hh`.
        device: where the parameters are made.
        dtype: the parameters' dtype.
        **keywords: those that `LSTM` takes, except `recurrent_dropout`.
    """

    _cell = cells.lstm


class GRUCell(_Gated, nn.GRUCell):
    """`torch.nn.GRUCell` on fused kernels: `h = cell(x, h)`, with x of (B, I) and states of (B, H).

    Args:
        input_size: I, the features of the input.
        hidden_size: H, the units of each state.
        bias: whether there are biases, `bias_ih` and `bias_hh`.
        device: where the parameters are made.
        dtype: the parameters' dtype.
        **keywords: those that `GRU` takes, except `recurrent_dropout`.
    """

    _cell = cells.gru


class RNNCell(StepLayer, nn.RNNCell):
    """`torch.nn.RNNCell` on fused kernels: `h = cell(x, h)`, with x of (B, I) and states of (B, H).

    Args:
        input_size: I, the features of the input.
        hidden_size: H, the units of each state.
        bias: whether there are biases, `bias_ih` and `bias_hh`.
        nonlinearity: "tanh" or "relu".
        device: where the parameters are made.
        dtype: the parameters' dtype.
        **keywords: those that `RNN` takes, except `recurrent_dropout`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: torch.dtype | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        self.nonlinearity = nonlinearity
        self._build(keywords, input_size, hidden_size, bias, device=device, dtype=dtype)

    @property
    def _cell(self) -> cells.Cell:
        if self.nonlinearity not in ("tanh", "relu"):
            raise RuntimeError(f"Unknown nonlinearity: {self.nonlinearity}")
        return cells.rnn_tanh if self.nonlinearity == "tanh" else cells.rnn_relu
