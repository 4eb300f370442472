"""What `layer.trace` returns."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence


class Trace(Mapping[str, Tensor]):
    """Each gate, after its activation, and each state, by name.

    A value is (layers * directions, T, B, H) whatever `batch_first` says, or has no B for an input
    without one. It is 0 at masked steps, and differentiable. `output` and `state` are what calling
    the layer returns.
    """

    def __init__(self, output: Any, state: Any, by_layer: dict[str, list[Tensor]], input: Any) -> None:
        self.output, self.state = output, state
        self._by_layer = by_layer
        self._joined: dict[str, Tensor] = {}
        self._packing = input[1:] if isinstance(input, PackedSequence) else None
        self._unbatched = self._packing is None and input.dim() == 2

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._by_layer:
            raise KeyError(f"{name!r} is not in this trace, which has {', '.join(self._by_layer)}")
        if name not in self._joined:  # only what is asked for is copied
            layers = self._by_layer[name]
            value = torch.cat(layers) if len(layers) > 1 else layers[0]
            if self._packing is not None:
                value = pad_packed_sequence(PackedSequence(value.transpose(0, 1), *self._packing))[0].movedim(
                    2, 0
                )
            self._joined[name] = value.squeeze(2) if self._unbatched else value
        return self._joined[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_layer)

    def __len__(self) -> int:
        return len(self._by_layer)

    def __repr__(self) -> str:
        return f"Trace({', '.join(self._by_layer)})"
