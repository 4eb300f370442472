"""`Adapted`: what ONNX and Keras do around a layer, and torch's arguments cannot say."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gatework.layers.sequence import SequenceLayer

MERGES: dict[str | None, Callable[[Tensor, Tensor], Any]] = {
    "sum": torch.add,
    "mul": torch.mul,
    "ave": lambda forward, backward: (forward + backward) / 2,
    None: lambda forward, backward: (forward, backward),
}


class Adapted(nn.Module):
    """An imported layer that runs backwards, merges its directions, or starts from a stored state.

    Args:
        layer: does the work, and stays available as `.layer`.
        reverse_input: the steps are read from the last to the first.
        reverse_output: each output is put back at its input's position, as in ONNX and not in Keras.
        merge: how two directions' outputs are joined: "concat", "sum", "mul", "ave", or None for a pair.
        initial_state: each state's (directions, 1 or B, H), for calls that give no `hx`.
    """

    def __init__(
        self,
        layer: SequenceLayer,
        reverse_input: bool = False,
        reverse_output: bool = False,
        merge: str | None = "concat",
        initial_state: Sequence[Tensor] = (),
    ) -> None:
        super().__init__()
        self.layer, self.merge = layer, merge
        self.reverse_input, self.reverse_output = reverse_input, reverse_output
        self.initial_state = nn.ParameterList(initial_state)
        self.input_size, self.hidden_size = layer.input_size, layer.hidden_size
        self.batch_first, self.bidirectional = layer.batch_first, layer.bidirectional

    def forward(
        self, input: Tensor, hx: Any = None, *, lengths: Any = None, mask: Any = None
    ) -> tuple[Any, Any]:
        """The output and the final state.

        Args:
            input: (T, B, I), or (B, T, I) with `batch_first`; or (T, I).
            hx: the initial state, (directions, B, H), or a tuple of them.
            lengths: (B,), the number of real steps in each row.
            mask: laid out like `input` without its features. Steps where it is false are skipped.
        """
        time = int(self.batch_first and input.dim() == 3)
        if hx is None and len(self.initial_state):
            hx = tuple(
                state.expand(-1, input.shape[1 - time], -1) if input.dim() == 3 else state.squeeze(1)
                for state in self.initial_state
            )
        if self.reverse_input:
            mask = None if mask is None else torch.as_tensor(mask, device=input.device).bool()
            if lengths is not None:  # the padding will come first, which only a mask can say
                steps = torch.arange(input.shape[time], device=input.device)
                within = (steps < torch.as_tensor(lengths, device=input.device)[..., None]).movedim(-1, time)
                within = within if input.dim() == 3 else within.flatten()
                lengths, mask = None, within if mask is None else mask & within
            input, mask = input.flip(time), None if mask is None else mask.flip(time)
        output, state = self.layer(input, hx, lengths=lengths, mask=mask)
        output = output.flip(time) if self.reverse_output else output
        return output if self.merge == "concat" else MERGES[self.merge](*output.chunk(2, -1)), state

    def extra_repr(self) -> str:
        return ", ".join(f"{n}={getattr(self, n)!r}" for n in ("reverse_input", "reverse_output", "merge"))
