"""One thing to time."""

from dataclasses import dataclass, field

import numpy as np

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1, "MinGRU": 2, "SLSTM": 4}


@dataclass(frozen=True)
class Case:
    kind: str
    steps: int
    batch: int
    inputs: int
    hidden: int
    # "train": forward and backward. "infer": the layer without gradients.
    # "step" and "block": a `Stream`, against peers whose state goes in and out.
    mode: str = "train"
    layers: int = 1
    directions: int = 1
    projection: int = 0
    ragged: str = ""  # "packed", "lengths", "mask" or "reset"
    cell_modules: bool = False  # a Python loop over `LSTMCell` and its like
    has_state: bool = False  # inference from a given state, and not from zeros
    precision: str = "fp32"  # or "bf16", "int8" or "fp64"
    narrowed_by: str = ""  # "autocast", "medium" or "weights"; otherwise by the library's own option
    options: dict = field(default_factory=dict)  # Gatework's own keyword arguments, and "trace" or "custom"

    @property
    def shape(self):
        return f"{self.steps}, {self.batch}, {self.inputs}, {self.hidden}"

    @property
    def is_in_torch(self):
        return self.kind in ("LSTM", "GRU", "RNN") and not self.options.keys() & {"heads", "reset_after"}

    @property
    def starts_from_zeros(self):
        """Then the first step needs no recurrent product."""
        return self.mode in ("train", "infer") and not self.has_state

    def weight_bytes(self, recurrent):
        """Of the recurrent matrices or the input ones, for each layer and direction."""
        width, size = (
            self.projection or self.hidden,
            {"fp64": 8, "fp32": 4, "bf16": 2, "int8": 1}[self.precision],
        )
        columns = (
            [width] * self.layers
            if recurrent
            else [self.inputs] + [self.directions * width] * (self.layers - 1)
        )
        return [GATES[self.kind] * self.hidden * count * size for count in columns] * self.directions

    def lengths(self):
        shortest = max(1, self.steps // 24)
        return np.random.default_rng(0).permutation(
            np.linspace(self.steps, shortest, self.batch).round().astype(int)
        )

    @property
    def operations(self):
        """Two for each multiply-add that the job needs. The first layer's input takes no gradient."""
        rows, width = GATES[self.kind] * self.hidden, self.projection or self.hidden
        inputs = [self.inputs] + [self.directions * width] * (self.layers - 1)
        recurrent = 0 if self.kind == "MinGRU" else width // self.options.get("heads", 1)
        forward = sum(rows * (count + recurrent) + self.projection * self.hidden for count in inputs)
        total = 3 * forward - rows * self.inputs if self.mode == "train" else forward
        slots = self.lengths().sum() if self.ragged in ("packed", "lengths") else self.steps * self.batch
        skipped = self.starts_from_zeros * rows * recurrent * self.layers * self.batch
        return 2 * self.directions * (total * int(slots) - skipped)
