"""What sequence layers and single-step cells share: options, parameters and the engine's setup."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from gatework import engine
from gatework.cells import Cell, Variant, Zoneout
from gatework.cells.program import Program, program_for
from gatework.cells.standard import BUILT_IN
from gatework.cells.step import Usage
from gatework.cells.tracing import trace
from gatework.engine import Masks, Setup, shortcuts
from gatework.engine.backend import Shortcut
from gatework.layers.initialization import TORCH_NAMES, initialize
from gatework.layers.interop import Interoperable
from gatework.layers.options import Keywords, Options
from gatework.layers.parameters import engine_weights, fit_parameters, rows_of, unused

State = Any  # a tensor, or a tuple of them for a cell with several states


# With the cell, the input's shape and the weights' shapes, these determine a call's `Setup`.
_SETTINGS = itemgetter(
    "_names", "hidden_size", "layer_norm", "recompute", "zoneout", "recurrent_dropout", "training"
)


@lru_cache(maxsize=512)
def _picker(names: tuple[tuple[str, ...], ...]) -> Callable[[Any], tuple[Tensor, ...]] | None:
    """Takes all layers' weights from a dict at once. None for a lone weight, which would come bare."""
    flat = [name for layer in names for name in layer]
    return itemgetter(*flat) if len(flat) > 1 else None


class Fused(Interoperable):
    """A module whose recurrence is `_cell`. Subclasses also derive from torch's base class, if it has one."""

    input_size: int
    hidden_size: int
    bias: bool
    init: str
    forget_bias: float | None
    max_lag: int | None
    layer_norm: bool
    peephole: bool
    recurrent_dropout: float
    zoneout: float
    recompute: bool
    heads: int = 1
    _names: tuple[tuple[str, ...], ...]  # each layer's weights, in the engine's order
    _precision = "fp32"  # of products, where no gradient is needed
    _blocks: tuple[tuple[int, ...], ...] = ()  # for each weight, the blocks of H rows in use, unless all are
    _extra_names: tuple[str, ...] = ()
    _constants: Mapping[str, Any] = {}
    _graph_key = ""  # of a user's cell, traced when the layer was built

    @property
    def _cell(self) -> Cell:
        raise NotImplementedError

    def _suffixes(self) -> list[list[str]]:
        """What ends the names of the weights, for each layer and direction."""
        raise NotImplementedError

    def _projection(self) -> int:
        return 0

    def _adopt(self, keywords: Keywords) -> None:
        """Take our options, and add the parameters that they call for. torch's must exist already."""
        if unknown := keywords.keys() - set(Options._fields):
            raise TypeError(f"{type(self).__name__} got an unexpected keyword argument {min(unknown)!r}")
        options = Options(**keywords)
        options.check(self._cell, self.bias, (self.hidden_size, self._projection() or self.hidden_size))
        self.__dict__.update(options._asdict())
        if BUILT_IN.get(self._cell.name) is not self._cell:
            self._graph_key = self._trace_cell()[0]
        program = self._program()
        if self.peephole and not any(each.name.startswith("peephole_") for each in program.parameters):
            raise ValueError(f"peephole=True needs a cell with peepholes, and {self._cell.name} has none")
        if self.heads > 1 and not program.has_weight_hh:
            raise ValueError(f"heads divides the recurrent weights, and {self._cell.name} reads none")
        suffixes = self._suffixes()
        for suffix in (suffix for layer in suffixes for suffix in layer):
            fit_parameters(self, program, suffix, self.heads)
        self._record_names = program.traceable
        if program.extras:
            self._extra_names = program.extras
        weights = engine_weights(program)
        self._names = tuple(tuple(name + end for end in layer for name, _ in weights) for layer in suffixes)
        if any(blocks for _, blocks in weights):
            self._blocks = tuple(blocks for _, blocks in weights) * len(suffixes[0])

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name in unused(self._program()):
            for suffix in (suffix for layer in self._suffixes() for suffix in layer):
                state_dict.pop(prefix + name + suffix, None)  # torch hands us a copy
        super()._load_from_state_dict(state_dict, prefix, *rest)

    @property
    def _key(self) -> str:
        return self._graph_key or self._cell.name

    def _trace_cell(self) -> tuple[str, Usage]:
        return trace(self._cell, self._variant(Zoneout.OFF), self._constants, self.hidden_size)

    def _options(self) -> Options:
        return Options(*(getattr(self, name) for name in Options._fields))

    def _program(self) -> Program:
        return program_for(self._key, self._variant(Zoneout.OFF), False)

    def _variant(self, zoneout: int, training: bool = False) -> Variant:
        dropped = training and self.recurrent_dropout != 0
        projected = self._projection() > 0
        return Variant(bool(self.bias), self.layer_norm, self.peephole, projected, zoneout, dropped)

    def reset_parameters(self) -> None:
        if not hasattr(self, "_names"):
            return  # called by torch's constructor; ours follows, and must get the first random draws
        usage = self._trace_cell()[1]
        for suffix in (suffix for layer in self._suffixes() for suffix in layer):
            names = (*TORCH_NAMES, *usage.matrices, *usage.parameters)
            weights = {name: getattr(self, name + suffix, None) for name in names}
            present = {name: weight for name, weight in weights.items() if weight is not None}
            initialize(present, self._cell.gates, usage, self._options())

    def _weights(self, layer: int) -> list[Tensor]:
        # Pruning and weight norm put a plain attribute in a parameter's place.
        found: Any = self._parameters
        weights = [found[name] if name in found else getattr(self, name) for name in self._names[layer]]
        if self._blocks:
            return [rows_of(*pair, self.hidden_size) for pair in zip(weights, self._blocks, strict=True)]
        return weights

    def _stack_weights(self) -> Sequence[Tensor]:
        """Each layer's `_weights` in turn."""
        own = self.__dict__
        if "_blocks" not in own and (picker := _picker(own["_names"])):
            try:
                return picker(own["_parameters"])
            except KeyError:
                pass
        return [weight for layer in range(len(self._names)) for weight in self._weights(layer)]

    def _weight_hooks(self) -> list[Any]:
        """The hooks with which pruning and the older weight norms make weights before a call."""
        makers = (BasePruningMethod, WeightNorm, SpectralNorm)
        return [hook for hook in self._forward_pre_hooks.values() if isinstance(hook, makers)]

    def _refresh_weights(self) -> None:
        for hook in self._weight_hooks():
            hook(self, ())

    def _frozen(self, layout: int, dtype: torch.dtype) -> Iterator[tuple[Setup, list[list[Tensor]]]]:
        """For each layer, one direction's setup in eval mode, and a CPU copy of each direction's weights."""
        self._refresh_weights()
        inputs = self.input_size
        for layer, suffixes in enumerate(self._suffixes()):
            setup = self._setup(inputs, 1, layout, False, False)
            weights = [
                weight.detach().to("cpu", dtype, copy=True).contiguous() for weight in self._weights(layer)
            ]
            shapes = setup.weight_shapes()
            if (found := [tuple(weight.shape) for weight in weights]) != shapes * len(suffixes):
                raise RuntimeError(f"expected weights with shapes {shapes}, got {found}")
            yield (
                setup,
                [weights[start : start + len(shapes)] for start in range(0, len(weights), len(shapes))],
            )
            inputs = setup.width * len(suffixes)

    def _is_plain(self) -> bool:
        """Whether torch's own layer computes the same."""
        return not (
            self.layer_norm or self.peephole or self.recurrent_dropout or self.zoneout or self.heads > 1
        )

    def _setup(
        self, inputs: int, directions: int, layout: int, traced: bool, training: bool, precision: str = "fp32"
    ) -> Setup:
        zoneout = Zoneout.OFF if not self.zoneout else Zoneout.SAMPLED if training else Zoneout.AVERAGED
        return Setup(
            self._key,
            self._variant(zoneout, training),
            inputs,
            self.hidden_size,
            self._projection() or self.hidden_size,
            directions,
            layout,
            traced,
            self.recompute,
            self.heads,
            precision,
            float(self.zoneout),
        )

    def _again(
        self, input: Any, hx: State, batch_first: bool | None = None, batch_sizes: Tensor | None = None
    ) -> tuple[Hashable, Any]:
        """The key under which this call may be remembered, and what it returns if it is already.

        `batch_first` is None for a single step. With `batch_sizes`, the input is packed data.
        """
        if (surroundings := shortcuts.surroundings()) is None or type(input) is not Tensor:
            return None, None
        # A module's attributes are slow to reach, so they are read from its dict.
        cell, shape, own = self._cell, input.shape, self.__dict__
        states = (None,) * len(cell.states) if hx is None else hx if type(hx) is tuple else (hx,)
        precision = own.get("_precision", "fp32")
        key = (
            own.get("_graph_key") or cell,
            own.get("heads"),
            _SETTINGS(own),
            batch_first,
            shape if batch_sizes is None else None,
            input.dtype,
            surroundings,
            precision != "fp32" and (torch.is_grad_enabled(), precision),
        )
        if (shortcut := shortcuts.find(key)) is None or (hx is not None and type(states[-1]) is not Tensor):
            return key, None
        tensors = [input, *states, *self._stack_weights()]
        if batch_sizes is not None:
            results = shortcut([*tensors, batch_sizes])
        elif len(shape) == (1 if batch_first is None else 2):
            results = _unbatched(shortcut, tensors, len(states), batch_first)
        else:
            results = shortcut(tensors)
        if results is None:
            return key, None
        if batch_first is None:
            return key, results[0] if len(results) == 1 else tuple(results)
        return key, (results[0], results[1] if len(results) == 2 else tuple(results[1:]))

    def _remember(self, key: Hashable, route: engine.Route) -> None:
        """Let `_again` repeat this call, unless the next one could differ from it."""
        noisy = self.training and (self.recurrent_dropout or self.zoneout)
        if key is not None and not noisy and (self._precision == "fp32" or not torch.is_grad_enabled()):
            shortcuts.remember(key, route)

    def _with_noise(self, masks: Masks, setup: Setup, batch: int, like: Tensor) -> Masks:
        """Draw what recurrent dropout and zoneout need for one call of one layer."""
        if not (self.training and (self.recurrent_dropout or self.zoneout)):
            return masks
        keep = seeds = None
        if self.recurrent_dropout:
            keep = dropout_factors((setup.directions, batch, setup.width), self.recurrent_dropout, like)
        if self.zoneout:
            seeds = torch.randint(2**31 - 1, (setup.directions,), dtype=torch.int32, device=like.device)
        return Masks(masks.batch_sizes, masks.lengths, masks.mask, masks.reset, keep, seeds)

    def _states_from(self, hx: State) -> tuple[Tensor, ...]:
        names = self._cell.states
        states = tuple(hx) if isinstance(hx, tuple | list) else (hx,)
        if len(states) != len(names):
            raise RuntimeError(
                f"Expected hx to hold {len(names)} tensor(s), ({', '.join(names)}), got {len(states)}"
            )
        for state in states:
            if not isinstance(state, Tensor):
                raise TypeError(f"Expected hx to hold tensors, got {type(state).__name__}")
        return states

    def extra_repr(self) -> str:
        changed = (
            f", {name}={value!r}"
            for name, value in self._options()._asdict().items()
            if value != Options._field_defaults[name]
        )
        precision = "" if self._precision == "fp32" else f", precision={self._precision!r}"
        return super().extra_repr() + "".join(changed) + precision


def _unbatched(shortcut: Shortcut, tensors: list[Any], states: int, batch_first: bool | None) -> Any:
    """Runs a shortcut on tensors that have no batch dimension."""
    state_axis = 0 if batch_first is None else 1
    axis = 0 if batch_first else state_axis
    tensors[0] = tensors[0].unsqueeze(axis)
    for index in range(1, 1 + states):
        if type(state := tensors[index]) is Tensor and state.dim():
            tensors[index] = state.unsqueeze(state_axis)
    if (results := shortcut(tensors)) is None:
        return None
    return results[0].squeeze(axis), *[result.squeeze(state_axis) for result in results[1:]]


def dropout_factors(shape: Sequence[int], probability: float, like: Tensor) -> Tensor:
    """Drawn in float32, since CUDA would draw another mask in another dtype."""
    ones = torch.ones(shape, dtype=torch.float32, device=like.device)
    return nn.functional.dropout(ones, probability).to(like.dtype)


def under_autocast(tensor: Tensor, weight: Tensor) -> Tensor:
    """Autocast hands over 16-bit tensors. Only products are narrow here; inputs and states are not."""
    if tensor.dtype in (torch.bfloat16, torch.float16, torch.float32) and torch.is_autocast_enabled(
        tensor.device.type
    ):
        return tensor.to(weight.dtype)
    return tensor


def check_like(what: str, tensor: Tensor, weight: Tensor) -> Tensor:
    if tensor.dtype is not weight.dtype:
        tensor = under_autocast(tensor, weight)
    if tensor.dtype is not weight.dtype or not (
        (tensor.is_cpu and weight.is_cpu) or tensor.device == weight.device
    ):
        raise RuntimeError(
            f"{what} is {tensor.dtype} on {tensor.device}, "
            f"but the weights are {weight.dtype} on {weight.device}"
        )
    return tensor
