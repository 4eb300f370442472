"""From a network's scaled outputs to predictions in the targets' units, with their intervals."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from gatework.tasks.labelling.scaling import Scaling

_PROBABILITIES = np.linspace(0.005, 0.995, 199)
_BINS = 12
_BIN_SIZE = 150  # the fewest errors in a bin
_FEWEST_ERRORS = 10
_FEW_SERIES = 20
_PILE = 0.05  # the share of the targets at their lowest or highest value that shows a floor or a cap
_UNBOUNDED = 1e300


class Calibration(nn.Module):
    """Intervals are quantiles of the held-out errors of similar predictions, so a flood gets a wider one.

    Attributes:
        mean: (targets,), as is `std`. They undo the scaling.
        bounds: (2, targets), the lowest and the highest that a prediction may be.
        centres: (targets, bins), rising: the median scaled prediction of each bin.
        errors: (targets, bins, probabilities), the quantiles of its scaled errors.
    """

    mean: Tensor
    std: Tensor
    bounds: Tensor
    centres: Tensor
    errors: Tensor

    def __init__(self, targets: int) -> None:
        super().__init__()
        shapes = {"mean": (targets,), "std": (targets,), "bounds": (2, targets), "centres": (targets, _BINS)}
        for name, shape in (shapes | {"errors": (targets, _BINS, len(_PROBABILITIES))}).items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    @classmethod
    def of(cls, targets: np.ndarray, earlier: "Calibration | None" = None) -> "Calibration":
        """For training on `targets` (rows, targets). A warm start keeps the `earlier` scale."""
        own, known = cls(targets.shape[1]), [column[~np.isnan(column)] for column in targets.T]
        own.bounds = torch.tensor([*map(_bounds, known)], dtype=torch.float64).T.contiguous()
        if earlier:
            own.mean, own.std = earlier.mean.clone(), earlier.std.clone()
            own.bounds[0].clamp_(max=earlier.bounds[0])
            own.bounds[1].clamp_(min=earlier.bounds[1])
        else:
            scalings = [Scaling.of([column[:, None]]) for column in known]
            own.mean = torch.tensor([each.mean[0] for each in scalings], dtype=torch.float64)
            own.std = torch.tensor([each.std[0] for each in scalings], dtype=torch.float64)
        return own

    def scaled(self, targets: np.ndarray) -> np.ndarray:
        """(rows, targets) float32, for a network to learn."""
        std = tuple(self.std.tolist())
        return Scaling(tuple(self.mean.tolist()), std, std)(targets)

    def learn_errors(self, outputs: np.ndarray, truth: np.ndarray, series: np.ndarray | None = None) -> None:
        """From held-out `outputs` and the `truth`, both (rows, targets) and scaled.

        Where whole series were held out, `series` (rows,) tells them apart. The errors of one go together, so
        each counts as a single draw: few say little of a new one's error, and nothing of its sign.
        """
        predicted = self.scaled(self.predictions(torch.from_numpy(outputs)).numpy()).astype(np.float64)
        for target, (found, true) in enumerate(zip(predicted.T, truth.T, strict=True)):
            order = np.flatnonzero(~np.isnan(true))
            order = order[np.argsort(found[order], kind="stable")]
            if len(order) < _FEWEST_ERRORS:  # as wide as if the model knew nothing
                self.errors[target] = torch.special.ndtri(torch.from_numpy(_PROBABILITIES))
                continue
            draws = math.inf if series is None else len(np.unique(series[order]))
            bins = np.array_split(order, np.clip(len(order) // _BIN_SIZE, 1, _BINS))
            for place, rows in enumerate([*bins, *[bins[-1]] * (_BINS - len(bins))]):
                self.centres[target, place] = np.median(found[rows])
                errors = (true - found)[rows]
                errors = np.append(errors, -errors) if draws < _FEW_SERIES else errors
                quantiles = np.quantile(errors, _PROBABILITIES, method="weibull") * _widening(draws)
                self.errors[target, place] = torch.from_numpy(quantiles)

    def offsets(self, share: float) -> Tensor:
        """(2, targets, bins): the errors between which this `share` lies, with the prediction among them."""
        lower, upper = (
            np.apply_along_axis(lambda row, p=p: np.interp(p, _PROBABILITIES, row), 2, self.errors.numpy())
            for p in (0.5 - share / 2, 0.5 + share / 2)
        )
        return torch.from_numpy(np.stack([lower.clip(max=0), upper.clip(min=0)]))

    def predictions(self, outputs: Tensor) -> Tensor:
        """(..., targets) float64"""
        return self._bounded(outputs.double() * self.std + self.mean)

    def forward(self, outputs: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The predictions, and their intervals' lower and upper ends, each (..., targets) float64."""
        predicted = self.predictions(outputs)
        scaled, start = (predicted - self.mean) / self.std, self.centres[:, :-1]
        # Linear interpolation between the bins' centres, as a sum of ramps, which ONNX can express.
        ramps = ((scaled[..., None] - start) / (self.centres[:, 1:] - start + 1e-3)).clamp(0, 1)
        lower, upper = (
            self._bounded(
                predicted + self.std * (each[:, 0] + (ramps * (each[:, 1:] - each[:, :-1])).sum(-1))
            )
            for each in offsets
        )
        return predicted, lower.minimum(predicted), upper.maximum(predicted)

    def _bounded(self, values: Tensor) -> Tensor:
        return values.maximum(self.bounds[0]).minimum(self.bounds[1])


def _widening(draws: float) -> np.ndarray | float:
    """(probabilities,): how much further out Student's t lies than the normal distribution."""
    from scipy.special import ndtri, stdtrit

    upper = np.maximum(np.maximum(_PROBABILITIES, 1 - _PROBABILITIES), 0.505)
    return stdtrit(draws, upper) / ndtri(upper) if draws < math.inf else 1.0


def _bounds(values: np.ndarray) -> tuple[float, float]:
    """What was never negative stays so. A lowest or highest value that many share is a floor or a cap."""
    low, high = values.min(), values.max()
    floor, cap = ((values == end).sum() >= max(_PILE * len(values), 5) for end in (low, high))
    return float(low if floor else 0 if low >= 0 else -_UNBOUNDED), float(high if cap else _UNBOUNDED)
