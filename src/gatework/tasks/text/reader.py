"""A trained network that takes one character at a time."""

import numpy as np
import torch
from numpy.typing import NDArray

from gatework.layers import Stream
from gatework.tasks.text.alphabet import UNKNOWN, Tokens
from gatework.tasks.text.network import TextNetwork

Logits = NDArray[np.float32]
_BLOCK = 4096  # characters of a long prompt that are read at once


class Reader:
    """Runs on a `Stream` and on the CPU. `copy` gives a reader with the same weights and its own state."""

    @torch.no_grad()
    def __init__(self, network: TextNetwork) -> None:
        every_token = torch.arange(network.shape.tokens, device=network.bias.device)
        self._inputs = network.embedding(every_token)[:, None].numpy(force=True)  # (V, 1, E)
        self._projection = None if network.projection is None else network.projection.weight.numpy(force=True)
        self._weight, self._bias = network.output_weight.numpy(force=True), network.bias.numpy(force=True)
        self.stream = Stream(network.recurrent)

    def copy(self) -> "Reader":
        twin = object.__new__(Reader)
        twin.__dict__ = self.__dict__ | {"stream": self.stream.fork()}
        return twin

    def restart(self) -> NDArray[np.float32]:
        """Forget what was read. Like `step`, it returns the output of the recurrent layers."""
        self.stream.reset()
        return self.step(UNKNOWN)

    def step(self, token: int) -> NDArray[np.float32]:
        return self.stream.step(self._inputs[token])[0]

    def skim(self, tokens: Tokens) -> None:
        """Read on through tokens after which no prediction is wanted."""
        for start in range(0, len(tokens), _BLOCK):
            self.stream.run(self._inputs[tokens[start : start + _BLOCK]])

    def inputs(self, tokens: np.ndarray) -> NDArray[np.float32]:
        """(B, E), for a fork of the stream with B rows."""
        return self._inputs[tokens, 0]

    def log_probabilities(self, outputs: NDArray[np.float32]) -> Logits:
        """(B, V), from (B, H). NumPy's threads would contend with the stream's, at ten times the cost."""
        rows, weight, bias = map(torch.from_numpy, (outputs, self._weight, self._bias))
        if self._projection is not None:
            rows = rows @ torch.from_numpy(self._projection).T
        return torch.addmm(bias, rows, weight.T).float().log_softmax(1).numpy()

    def logits(self, output: NDArray[np.float32]) -> Logits:
        """(V,), for the token that follows."""
        if self._projection is not None:
            output = self._projection @ output
        logits = self._weight @ output
        logits += self._bias
        return logits
