"""What sequence layers and single-step cells share: options, parameters and the engine's setup."""

from collections.abc import Hashable, Iterator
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
from gatework.engine import Masks, Setup
from gatework.layers.initialization import TORCH_NAMES, initialize
from gatework.layers.interop import Interoperable
from gatework.layers.options import Keywords, Options

State = Any  # a tensor, or a tuple of them for a cell with several states


# With the cell, the input's shape and the weights' shapes, these determine a call's `Setup`.
_SETTINGS = itemgetter("_names", "layer_norm", "recompute", "zoneout", "recurrent_dropout", "training")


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
    _names: tuple[tuple[str, ...], ...]  # each layer's weights, in the engine's order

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
        options.check(self._cell, self.bias)
        self.__dict__.update(options._asdict())
        program = self._program()
        if self.peephole and not any(each.name.startswith("peephole_") for each in program.parameters):
            raise ValueError(f"peephole=True needs a cell with peepholes, and {self._cell.name} has none")
        suffixes = self._suffixes()
        like = getattr(self, f"weight_ih{suffixes[0][0]}")
        for suffix in (suffix for layer in suffixes for suffix in layer):
            for name, blocks, _ in program.parameters:
                if name not in TORCH_NAMES:
                    self.register_parameter(
                        name + suffix, nn.Parameter(like.new_empty(blocks * self.hidden_size))
                    )
        self._record_names = program.traceable
        matrices = ["weight_ih", "weight_hh", *["weight_hr"] * (self._projection() > 0)]
        names = matrices + [parameter.name for parameter in program.parameters]
        self._names = tuple(tuple(name + suffix for suffix in layer for name in names) for layer in suffixes)

    def _options(self) -> Options:
        return Options(*(getattr(self, name) for name in Options._fields))

    def _program(self) -> Program:
        return program_for(self._cell.key, self._variant(Zoneout.OFF), False)

    def _variant(self, zoneout: int) -> Variant:
        return Variant(bool(self.bias), self.layer_norm, self.peephole, self._projection() > 0, zoneout)

    def reset_parameters(self) -> None:
        if not hasattr(self, "_names"):
            return  # called by torch's constructor; ours follows, and must get the first random draws
        program = self._program()
        names = {*TORCH_NAMES, *(parameter.name for parameter in program.parameters)}
        for layer, suffixes in zip(self._names, self._suffixes(), strict=True):
            for suffix in suffixes:
                weights = {name: getattr(self, name + suffix) for name in names if name + suffix in layer}
                initialize(weights, program, self._options(), self.hidden_size)

    def _weights(self, layer: int) -> list[Tensor]:
        # Pruning and weight norm put a plain attribute in a parameter's place.
        found: Any = self._parameters
        return [found[name] if name in found else getattr(self, name) for name in self._names[layer]]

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
        return not (self.layer_norm or self.peephole or self.recurrent_dropout or self.zoneout)

    def _setup(self, inputs: int, directions: int, layout: int, traced: bool, training: bool) -> Setup:
        zoneout = Zoneout.OFF if not self.zoneout else Zoneout.SAMPLED if training else Zoneout.AVERAGED
        narrow = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
        return Setup(
            self._cell.key,
            self._variant(zoneout),
            inputs,
            self.hidden_size,
            self._projection() or self.hidden_size,
            directions,
            layout,
            traced,
            self.recompute,
            "bf16" if narrow else "fp32",
            float(self.zoneout),
        )

    def _again(self, input: Any, hx: State, batch_first: bool | None = None) -> tuple[Hashable, Any]:
        """The key under which the engine may remember this call, and the results if it does already."""
        if not engine.is_ordinary() or type(input) is not Tensor:
            return None, None
        cell = self._cell
        key = cell, _SETTINGS(self.__dict__), batch_first, input.shape
        states = (None,) * len(cell.states) if hx is None else hx if type(hx) is tuple else (hx,)
        return key, engine.run_again(key, (input, *states, *self._weights(0)))

    def _with_noise(self, masks: Masks, setup: Setup, batch: int, like: Tensor) -> Masks:
        """Draw what recurrent dropout and zoneout need for one call of one layer."""
        if not (self.training and (self.recurrent_dropout or self.zoneout)):
            return masks
        keep = seeds = None
        if self.recurrent_dropout:
            keep = nn.functional.dropout(
                like.new_ones(setup.directions, batch, setup.width), self.recurrent_dropout
            )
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
        return super().extra_repr() + "".join(changed)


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
