"""How gradients fade through untrained layers: the experiment behind `gatework gradients`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from gatework.base.progress import Progress
from gatework.layers import GRU, LSTM, RNN, gradient_flow
from gatework.layers.sequence import SequenceLayer
from gatework.tasks.training.loop import seeded

INPUTS, HIDDEN = 32, 64
HEADER = ["Layer", "Weight gradient", "Gradient at step 0", "Forget gates' product", "Steps back to 1e-6"]
_USABLE = -6  # below a millionth of the last step's, a gradient is lost in float32 sums


@dataclass(frozen=True, eq=False)
class Flow:
    """One layer's gradients, as medians over seeds.

    Attributes:
        name: The cell and its biases.
        weight_gradient: The norm of the input weights' gradient.
        gradient: (T,), the base-10 logarithm of the gradient's norm at each input step.
        gate_product: (T,), likewise for the product of the forget gates between each step and the last,
            which is the direct path alone; None for a cell without gates.
    """

    name: str
    weight_gradient: float
    gradient: np.ndarray
    gate_product: np.ndarray | None

    @property
    def usable_steps(self) -> int:
        return len(self.gradient) - int(np.argmax(self.gradient >= self.gradient[-1] + _USABLE))

    def row(self) -> list[str]:
        """The cells under `HEADER`."""
        product = "" if self.gate_product is None else scientific(self.gate_product[0])
        usable = "all" if self.usable_steps == len(self.gradient) else f"{self.usable_steps:,}"
        return [self.name, f"{self.weight_gradient:.3g}", scientific(self.gradient[0]), product, usable]


def measure(steps: int, seeds: int, progress: Progress) -> list[Flow]:
    """The gradients of six layers with torch's random weights, which differ only in the cell and its biases.

    Args:
        steps: The length of the random input.
        seeds: How many times each layer is drawn.
        progress: Told of each run.
    """
    builders: dict[str, Callable[[], SequenceLayer]] = {
        "RNN": lambda: RNN(INPUTS, HIDDEN, init="torch"),
        "GRU": lambda: GRU(INPUTS, HIDDEN, init="torch"),
        "LSTM, forget bias 0": lambda: LSTM(INPUTS, HIDDEN, init="torch", forget_bias=0),
        "LSTM, forget bias 1": lambda: LSTM(INPUTS, HIDDEN, init="torch", forget_bias=1),
        "LSTM, forget bias 3": lambda: LSTM(INPUTS, HIDDEN, init="torch", forget_bias=3),
        "LSTM, chrono": lambda: _with_chrono_biases(LSTM(INPUTS, HIDDEN, init="torch"), steps),
    }
    flows = []
    for number, (name, build) in enumerate(builders.items()):
        runs = []
        for seed in range(seeds):
            with seeded(seed):
                runs.append(_one_run(build(), torch.randn(steps, 1, INPUTS)))
            progress.advance("Measuring", (number * seeds + seed + 1) / (len(builders) * seeds))
        weights, gradients, products = zip(*runs, strict=True)
        product = None if products[0] is None else np.median(products, 0)
        flows.append(Flow(name, float(np.median(weights)), np.median(gradients, 0), product))
    return flows


def _with_chrono_biases(layer: LSTM, steps: int) -> LSTM:
    biases = LSTM(1, HIDDEN, init="chrono", max_lag=max(steps, 2)).state_dict()
    layer.load_state_dict({name: value for name, value in biases.items() if "bias" in name}, strict=False)
    return layer


def _one_run(layer: SequenceLayer, x: torch.Tensor) -> tuple[float, np.ndarray, np.ndarray | None]:
    trace = layer.trace(x)
    (weights,) = torch.autograd.grad(trace.output[-1].sum(), layer.get_parameter("weight_ih_l0"))
    product = None
    if gates := [trace[name] for name in ("forget", "update") if name in trace]:
        logs = gates[0][0, :, 0].detach().double().log()  # (T, H)
        later = logs.flip(0).cumsum(0).flip(0) - logs
        product = ((2 * later).logsumexp(1) / 2 / math.log(10)).numpy()  # the norm over units
    return float(weights.norm()), gradient_flow(layer, x, log=True).numpy(), product


def scientific(logarithm: float) -> str:
    """A number with one digit, from its base-10 `logarithm`. Numbers like 3e-700 have no float."""
    if not math.isfinite(logarithm):
        return "0"
    digit, carry = f"{10 ** (logarithm % 1):.0e}".split("e")
    return f"{digit}e{math.floor(logarithm) + int(carry):+03d}"
