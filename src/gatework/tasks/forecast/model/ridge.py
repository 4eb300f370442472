"""Ridge regression with many outputs. Shapes: N rows, F features, H outputs."""

import torch
from torch import Tensor

# For each row, against a feature of unit variance. The last leaves every weight at about zero.
PENALTIES = (1e-6, 1e-3, 1e-2, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 300.0, 1e4, 1e9)
IMPUTATIONS = 20


def product(x: Tensor, y: Tensor) -> Tensor:
    """x'y in float64, without a float64 copy of either."""
    total = torch.zeros(x.shape[1], y.shape[1], dtype=torch.float64)
    for left, right in zip(x.split(2048), y.split(2048), strict=True):
        total.addmm_(left.double().T, right.double())
    return total


def cross_validate(x: Tensor, y: Tensor, weight: Tensor, fold: Tensor) -> Tensor:
    """Predict each fold from the others, with each of PENALTIES: (penalties, N, H)."""
    folds = [fold == label for label in fold.unique()]
    weighted = [(x[rows] * weight[rows], y[rows] * weight[rows]) for rows in folds]
    parts = [(product(left, left), product(left, right)) for left, right in weighted]
    xx, xy = (torch.stack(matrices).sum(0) for matrices in zip(*parts, strict=True))
    predictions = torch.empty(len(PENALTIES), *y.shape)
    for rows, (own_xx, own_xy) in zip(folds, parts, strict=True):
        values, vectors = torch.linalg.eigh(xx - own_xx)  # one decomposition serves every penalty
        penalties = max(int((~rows).sum()), 1) * torch.tensor(PENALTIES)[:, None, None]
        solutions = vectors.T @ (xy - own_xy) / (values.clamp_min(0)[:, None] + penalties)
        predictions[:, rows] = (x[rows] @ vectors.float()) @ solutions.float()
    return predictions


def fit(x: Tensor, y: Tensor, known: Tensor, weight: Tensor, penalty: float) -> Tensor:
    """Weights (F, H). Entries of `y` that are not `known` serve only as a first guess.

    A second pass discounts the rows that the first fitted worst, which brings the result nearer to the
    least absolute error and keeps outliers from steering it.
    """
    solution = _solve(x, y, known, weight, penalty * len(x))
    error = ((x @ solution - y) * weight * known).abs().mean(1, keepdim=True)
    discount = (error / error.mean().clamp_min(1e-20) + 0.1).rsqrt()
    return _solve(x, y, known, weight * discount, penalty * float(discount.square().sum()))


def _solve(x: Tensor, y: Tensor, known: Tensor, weight: Tensor, penalty: float) -> Tensor:
    x, y = x * weight, y * weight
    factor = torch.linalg.cholesky(product(x, x) + penalty * torch.eye(x.shape[1], dtype=torch.float64))
    whole = known.all(1)
    fixed, x, y, known = product(x[whole], y[whole]), x[~whole], y[~whole], known[~whole]
    # A missing output takes the model's own prediction, and so has no error and no pull. Repeating this
    # converges on the fit that leaves it out, with one factorisation for all outputs.
    for _ in range(IMPUTATIONS if len(x) else 1):
        solution = torch.cholesky_solve(fixed + product(x, y), factor).float()
        y = torch.where(known, y, x @ solution)
    return solution
