"""Scores rolling forecasts beside simple baselines."""

import numpy as np

from gatework.data.series.reading import Dataset
from gatework.tasks.forecast.data.panel import Origins, Panel
from gatework.tasks.forecast.model.combined import Forecasts, Model
from gatework.tasks.forecast.scoring import chance
from gatework.tasks.forecast.scoring.scores import Backtest, Comparison, Score, TargetScores

MOST_VALUES = 2_000_000  # forecast steps in one backtest


def score(
    model: Model, data: Dataset, panel: Panel, origins: Origins, made: Forecasts, share: float
) -> Backtest:
    """`made` holds the model's forecasts at `origins`."""
    actual = panel.outcomes(origins, panel.lengths)
    known = ~np.isnan(actual)
    unit = panel.spreads(panel.actual, panel.lengths)[origins.target, origins.series]

    def losses(forecast: np.ndarray) -> np.ndarray:
        """For each origin, in standard deviations of its series, so that all series count alike."""
        return np.nansum(np.abs(forecast - actual), axis=1) / unit

    methods = {"model": made.forecast, "linear": made.linear, "last_value": _repeat(panel, origins, 1)}
    # Of several seasons, the baseline gets the one that does best here.
    seasonal = {period: _repeat(panel, origins, period) for period in model.blueprint.framing.periods}
    season = min(seasonal, key=lambda period: losses(seasonal[period]).sum(), default=None)
    if season:
        methods["seasonal_naive"] = seasonal[season]
    loss = {name: losses(forecast) for name, forecast in methods.items()}
    naive = min(list(methods)[2:], key=lambda name: loss[name].sum())
    blocks = chance.blocks(panel, origins, panel.lengths)
    slack = 1e-9 * np.abs(actual)
    inside = (made.lower - slack <= actual) & (actual <= made.upper + slack)

    targets = {}
    for index, name in enumerate(data.schema.targets):
        rows = origins.target == index
        if known[rows].any():
            own = {method: values[rows] for method, values in loss.items()}
            rival = min(list(methods)[2:], key=lambda method: own[method].sum())
            targets[name] = TargetScores(
                {method: _score(forecast[rows], actual[rows]) for method, forecast in methods.items()},
                float(inside[rows].sum() / known[rows].sum()),
                _compare(own, rival, blocks[rows]),
            )
    steps = int(np.flatnonzero(known.any(0)).max()) + 1
    counts = np.maximum(known.sum(0), 1)
    scale = unit[:, None] if panel.targets * len(panel.starts) > 1 else 1.0
    by_step = {name: np.nansum(np.abs(f - actual) / scale, 0) / counts for name, f in methods.items()}
    return Backtest(
        cell=model.blueprint.shape.cell,
        horizon=panel.horizon,
        forecasts=len(origins),
        season=season,
        level=share,
        coverage=float(inside.sum() / known.sum()),
        against_naive=_compare(loss, naive, blocks),
        against_linear=_compare(loss, "linear", blocks),
        targets=targets,
        error_by_step={name: errors[:steps].tolist() for name, errors in by_step.items()},
    )


def _repeat(panel: Panel, origins: Origins, period: int) -> np.ndarray:
    """The last `period` values again and again; the last one alone where the history is shorter."""
    start = (panel.starts[origins.series] + origins.row)[:, None]
    period_fits = start - panel.first_values[origins.target, origins.series, None] >= period
    rows = start + np.where(period_fits, np.arange(panel.horizon) % period - period, -1)
    return panel.filled[origins.target[:, None], rows]


def _score(forecast: np.ndarray, actual: np.ndarray) -> Score:
    known = ~np.isnan(actual)
    error, size = np.abs(forecast - actual)[known], (np.abs(forecast) + np.abs(actual))[known]
    smape = 200 * np.divide(error, size, out=np.zeros_like(error), where=size > 0).mean()
    return Score(float(error.mean()), float(np.sqrt(np.square(error).mean())), float(smape))


def _compare(loss: dict[str, np.ndarray], baseline: str, blocks: np.ndarray) -> Comparison:
    rounding = 1e-4 * len(blocks)  # neither side wins on errors this small
    gain = float(1 - max(loss["model"].sum(), rounding) / max(loss[baseline].sum(), rounding))
    differences = loss[baseline] - loss["model"]
    margin = chance.margin(differences, blocks)
    return Comparison(baseline, gain, None if margin is None else bool(abs(differences.sum()) > margin))
