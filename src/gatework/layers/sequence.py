"""A stack of recurrent layers over a sequence, with torch's calling contract."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from gatework import engine
from gatework.engine import NO_MASKS, Layout, Masks, Route, shortcuts
from gatework.layers import raggedness
from gatework.layers.base import Fused, State, check_like, dropout_factors, under_autocast
from gatework.layers.extras import Extras, laid_out
from gatework.layers.precision import of_products
from gatework.layers.raggedness import Lengths
from gatework.layers.trace import Trace


class Request(NamedTuple):
    """A call, checked: x has a batch dimension, and packed states are in the order of its rows."""

    x: Tensor
    states: tuple[Tensor, ...]  # empty for zeros
    weights: list[list[Tensor]]  # for each layer
    masks: Masks
    layout: int
    batch: int
    route: Route
    extras: Sequence[Tensor] = ()  # the side inputs, laid out like x


class SequenceLayer(Fused):
    num_layers: int
    batch_first: bool
    dropout: float
    bidirectional: bool
    proj_size: int

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: State = None,
        *,
        lengths: Lengths = None,
        mask: Any = None,
        reset: Any = None,
        extras: Extras = None,
    ) -> tuple[Any, State]:
        """Run the layers over a sequence, as torch's do. `mask` and `reset` follow `batch_first`.

        Args:
            input: (T, B, I), or (B, T, I) with `batch_first`; (T, I); or a PackedSequence.
            hx: the initial state, (layers * directions, B, H), or a tuple of them. Zeros by default.
            lengths: (B,), the number of real steps in each row.
            mask: (T, B). Where it is false the state passes unchanged, and the output is 0.
            reset: (T, B). Where it is true every layer's state is zeroed before that step.
            extras: the side inputs that the cell reads with `step.extra`, by name. Each broadcasts to
                (T, B, H), or to (B, T, H) with `batch_first`, and is given to every layer.

        Returns:
            The output, laid out like the input with directions * H features; and the final state, like `hx`.
        """
        key = None
        is_simple = lengths is None and mask is None and reset is None and extras is None
        if is_simple and not (self.dropout and self.training):
            if type(input) is PackedSequence:
                key, results = self._packed_again(input, hx)
            else:
                key, results = self._again(input, hx, bool(self.batch_first))
            if results is not None:
                return results
        if isinstance(input, torch.fx.Proxy):
            return self._as_fx_node(input, hx, lengths=lengths, mask=mask, reset=reset, extras=extras)
        request = self._request(input, hx, lengths, mask, reset, traced=False, extras=extras)
        if request.route.backend is engine.TORCH:
            output, finals = self._torch_operator(request)
        else:
            output, finals, _ = self._run_layers(request, False)
        self._remember(key, request.route)
        return self._as_given(input, output, finals)

    def trace(
        self,
        input: Tensor | PackedSequence,
        hx: State = None,
        *,
        lengths: Lengths = None,
        mask: Any = None,
        reset: Any = None,
        extras: Extras = None,
    ) -> Trace:
        """Like calling the layer, but also keeps every gate and state at every step.

        Args:
            input, hx, lengths, mask, reset, extras: as for `forward`.

        Returns:
            The output and final state, and each gate and state by name, as (layers * directions, T, B, H).
        """
        self._refresh_weights()
        return self._trace(input, self._request(input, hx, lengths, mask, reset, traced=True, extras=extras))

    def _packed_again(self, input: PackedSequence, hx: State) -> tuple[Hashable, Any]:
        """`_again` for a PackedSequence, whose states are in the order of the rows before sorting."""
        data, batch_sizes, order, _ = input
        if hx is not None and order is not None:
            states = hx if type(hx) is tuple else (hx,)
            if shortcuts.surroundings() is None or any(
                type(state) is not Tensor or state.shape[1:2] != order.shape or not state.is_cpu
                for state in states
            ):
                return None, None
            hx = tuple(state.index_select(1, order) for state in states)
        key, results = self._again(data, hx, False, batch_sizes)
        if results is None:
            return key, None
        output, finals = results
        return key, self._as_given(input, output, finals if type(finals) is tuple else (finals,))

    def _suffixes(self) -> list[list[str]]:
        directions = ["", "_reverse"][: 1 + bool(self.bidirectional)]
        return [[f"_l{layer}{direction}" for direction in directions] for layer in range(self.num_layers)]

    def _projection(self) -> int:
        return self.proj_size

    def _torch_operator(self, request: Request) -> tuple[Tensor, Sequence[Tensor]]:
        raise NotImplementedError

    def _request(
        self,
        input: Any,
        hx: State,
        lengths: Lengths,
        mask: Any,
        reset: Any,
        traced: bool,
        extras: Extras = None,
    ) -> Request:
        weights = [self._weights(layer) for layer in range(self.num_layers)]
        packed, like = isinstance(input, PackedSequence), weights[0][0]
        x = self._checked_input(input.data if packed else input, packed, like)
        ragged, batched = not (lengths is None and mask is None and reset is None), packed or x.dim() == 3
        if packed:
            if ragged:
                raise ValueError("lengths, mask and reset go with a padded tensor, not with a PackedSequence")
            # A backward pass may read the sizes after the caller has changed theirs in place.
            sizes = input.batch_sizes.clone() if torch.is_grad_enabled() else input.batch_sizes
            layout, batch, masks = Layout.PACKED, int(sizes[0]), Masks(sizes)
        else:
            batch_axis = 0 if self.batch_first else 1
            x = x if batched else x.unsqueeze(batch_axis)
            if x.shape[1 - batch_axis] == 0:
                raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
            if reset is not None and self.bidirectional:
                raise ValueError("reset needs a layer with one direction, and this one is bidirectional")
            layout, batch = Layout.BATCH_MAJOR if self.batch_first else Layout.TIME_MAJOR, x.shape[batch_axis]
            masks = (
                raggedness.as_masks(x, self.batch_first, batched, lengths, mask, reset)
                if ragged
                else NO_MASKS
            )
        states = () if hx is None else self._checked_states(hx, batched, batch, like)
        if packed and input.sorted_indices is not None:
            states = tuple(state.index_select(1, input.sorted_indices) for state in states)
        side: list[Tensor] = []
        if extras is not None or self._extra_names:
            side = laid_out(
                self._extra_names, extras, input, self.hidden_size, like, self.batch_first and batched
            )
            side = side if batched else [each.unsqueeze(batch_axis) for each in side]
        packs = lengths is None or not (
            torch.compiler.is_compiling() or torch.jit.is_tracing() or x.is_meta or batch == 0
        )
        torch_has_it = self._is_plain() and mask is None and reset is None and not traced and packs
        precision = of_products(
            x, [*states, *side, *(each for own in weights for each in own)], self._precision
        )
        directions = 2 if self.bidirectional else 1
        setup = self._setup(self.input_size, directions, layout, traced, self.training, precision)
        route = engine.choose(setup, masks, x, [*states, *side, *weights[0]], torch_has_it, self.num_layers)
        return Request(x, states, weights, masks, layout, batch, route, side)

    def _checked_input(self, x: Tensor, packed: bool, like: Tensor) -> Tensor:
        if packed and x.dim() != 2:
            raise RuntimeError(f"input must have 2 dimensions, got {x.dim()}")
        if x.dim() not in (2, 3):
            raise ValueError(f"{type(self).__name__}: Expected input to be 2D or 3D, got {x.dim()}D instead")
        if x.dtype is not like.dtype and under_autocast(x, like).dtype is not like.dtype:
            raise ValueError(
                f"RNN input dtype ({x.dtype}) does not match weight dtype ({like.dtype}). "
                f"Convert input: input.to({like.dtype}), or convert model: model.to({x.dtype})"
            )
        if x.shape[-1] != self.input_size:
            raise RuntimeError(
                f"input.size(-1) must be equal to input_size. Expected {self.input_size}, got {x.shape[-1]}"
            )
        return check_like("The input", x, like)

    def _time_major(self, x: Tensor, features: int | None = None) -> Tensor:
        """A padded input as (T, B, I)."""
        if (
            not isinstance(x, Tensor)
            or x.dim() not in (2, 3)
            or x.shape[-1] != (features or self.input_size)
            or not x.numel()
        ):
            found = tuple(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise ValueError(f"expected a tensor of steps with {self.input_size} features each, got {found}")
        return x[:, None] if x.dim() == 2 else x.transpose(0, 1) if self.batch_first else x

    def _state_shapes(self, batch: int) -> list[tuple[int, int, int]]:
        count = self.num_layers * (2 if self.bidirectional else 1)
        widths = [self.proj_size or self.hidden_size] + [self.hidden_size] * (len(self._cell.states) - 1)
        return [(count, batch, width) for width in widths]

    def _checked_states(self, hx: State, batched: bool, batch: int, like: Tensor) -> tuple[Tensor, ...]:
        states, checked = self._states_from(hx), []
        for index, (state, shape) in enumerate(zip(states, self._state_shapes(batch), strict=True)):
            if state.dim() != 2 + batched:
                kind = "batched 3-D" if batched else "unbatched 2-D"
                raise RuntimeError(
                    f"For {kind} input, hx should also be {2 + batched}-D but got {state.dim()}-D tensor"
                )
            state = state if batched else state.unsqueeze(1)
            if state.shape != shape:
                name = "hidden" if len(states) == 1 else f"hidden[{index}]"
                raise RuntimeError(f"Expected {name} size {shape}, got {list(state.shape)}")
            checked.append(check_like("The state", state, like))
        return tuple(checked)

    def _explicit_states(self, request: Request) -> tuple[Tensor, ...]:
        return request.states or tuple(
            request.x.new_zeros(shape) for shape in self._state_shapes(request.batch)
        )

    def _run_layers(
        self, request: Request, traced: bool
    ) -> tuple[Tensor, Sequence[Tensor], list[Sequence[Tensor]]]:
        """The output, the final states, and if `traced` each layer's own results."""
        x, states, weights, masks, layout, batch, route, extras = request
        directions, count = 2 if self.bidirectional else 1, len(self._cell.states)
        states = self._explicit_states(request) if route.needs_states else states
        noisy = self.training and (self.dropout or self.recurrent_dropout or self.zoneout)
        if self.num_layers > 1 and not (traced or noisy):
            flat = [x, *(states or (None,) * count), *extras, *(each for own in weights for each in own)]
            if (results := engine.run_stack(route, masks, flat)) is not None:
                return results[0], results[1:], []
        initial: Any = [states or (None,) * count] * self.num_layers
        if states and self.num_layers > 1:
            initial = list(zip(*(state.split(directions) for state in states), strict=True))
        setup = route.query.setup
        if self.num_layers == 1:
            results = engine.run(
                route,
                setup,
                self._with_noise(masks, setup, batch, x),
                (x, *initial[0], *extras, *weights[0]),
            )
            return results[0], results[1 : 1 + count], [results]
        upper = setup._replace(inputs=directions * setup.width)
        setups = [setup] + [upper] * (self.num_layers - 1)
        tensors: list[Any] = [(*states, *extras, *own) for states, own in zip(initial, weights, strict=True)]
        layers: list[Any] = []
        for setup, own in zip(setups, tensors, strict=True):
            if layers:
                x = self._between_layers(layers[-1][0], layout)
                layers[-1][0] = layers[-1][0] if traced else None  # frees it, unless autograd needs it
            layers.append(list(engine.run(route, setup, self._with_noise(masks, setup, batch, x), (x, *own))))
        finals = [torch.cat([results[1 + index] for results in layers]) for index in range(count)]
        return layers[-1][0], finals, layers

    def _between_layers(self, x: Tensor, layout: int) -> Tensor:
        if not (self.training and self.dropout):
            return x
        if layout == Layout.BATCH_MAJOR:
            # torch draws its mask with time first, and a seed should give the same one here.
            return x * dropout_factors(x.transpose(0, 1).shape, self.dropout, x).transpose(0, 1)
        if x.dtype is torch.float64:
            return x * dropout_factors(x.shape, self.dropout, x)
        return nn.functional.dropout(x, self.dropout)

    def _as_given(self, input: Any, output: Any, finals: Sequence[Tensor]) -> tuple[Any, State]:
        """Results in the form of the input: packed, or without a batch dimension."""
        if isinstance(input, PackedSequence):
            output = PackedSequence(output, input.batch_sizes, input.sorted_indices, input.unsorted_indices)
            if input.unsorted_indices is not None:
                finals = [final.index_select(1, input.unsorted_indices) for final in finals]
        elif input.dim() == 2:
            output, finals = (
                output.squeeze(0 if self.batch_first else 1),
                [final.squeeze(1) for final in finals],
            )
        return output, finals[0] if len(finals) == 1 else tuple(finals)

    def _trace(self, input: Any, request: Request) -> Trace:
        output, finals, layers = self._run_layers(request, traced=True)
        directions, first = 2 if self.bidirectional else 1, 1 + len(finals)
        values = {
            name: [results[first + n] for results in layers] for n, name in enumerate(self._record_names)
        }
        outputs = [
            results[0].transpose(0, 1) if request.layout == Layout.BATCH_MAJOR else results[0]
            for results in layers
        ]
        values["hidden"] = [each.unflatten(-1, (directions, -1)).movedim(-2, 0) for each in outputs]
        return Trace(*self._as_given(input, output, finals), values, input)
