"""A recurrent layer as the readers describe it, whatever its file's format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


class Unrepresentable(Exception):
    """One layer cannot be imported. The message says why, as a clause."""


class Activation(NamedTuple):
    """A key of `cells.ACTIVATIONS`, with the numbers that it takes."""

    name: str
    alpha: float = 0.0
    beta: float = 0.0


SIGMOID, TANH = Activation("sigmoid"), Activation("tanh")


class Weights(NamedTuple):
    """One direction's, with torch's names and its order of gates."""

    weight_ih: np.ndarray  # (gates * H, I)
    weight_hh: np.ndarray  # (gates * H, H)
    bias_ih: np.ndarray | None = None  # (gates * H,)
    bias_hh: np.ndarray | None = None
    peephole_input: np.ndarray | None = None  # (H,)
    peephole_forget: np.ndarray | None = None
    peephole_output: np.ndarray | None = None


class Equations(NamedTuple):
    kind: str  # a key of `GATES`
    gate: Activation = SIGMOID
    candidate: Activation = TANH  # an RNN's only one
    output: Activation = TANH  # of an LSTM's cell state
    reset_after: bool = True
    clip: float = 0.0  # bounds each gate's sum, unless it is 0
    coupled: bool = False  # an LSTM's forget gate is 1 - input


@dataclass(frozen=True)
class Recurrence:
    equations: Equations
    directions: Sequence[Weights]
    batch_first: bool = False
    # What `Adapted` adds.
    reverse_input: bool = False
    reverse_output: bool = False
    merge: str | None = "concat"
    initial_state: Sequence[np.ndarray] = ()


class Found(NamedTuple):
    """A layer in a file. It is read only if it is wanted, and while the file is open."""

    name: str
    read: Callable[[], Recurrence]


def refusal(name: str, reason: str) -> Found:
    def read() -> Recurrence:
        raise Unrepresentable(reason)

    return Found(name, read)


def reordered(array: np.ndarray, order: Sequence[int]) -> np.ndarray:
    """The blocks of rows in `order`, which gives the file's position for each of torch's gates."""
    blocks = np.split(array, len(order))
    return np.concatenate([blocks[index] for index in order])
