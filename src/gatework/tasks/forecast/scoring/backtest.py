"""Scores rolling forecasts beside simple baselines, and beside the model without each of its parts."""

from dataclasses import replace

import numpy as np

from gatework.data.schema import Schema
from gatework.tasks.forecast.model.ensemble import Ensemble, Point, naive_forecasts
from gatework.tasks.forecast.model.naive import Naive
from gatework.tasks.forecast.model.weighing import Evidence
from gatework.tasks.forecast.scoring import chance
from gatework.tasks.forecast.scoring.scores import Backtest, Comparison, Score, TargetScores


def score(
    model: Ensemble, evidence: Evidence, schema: Schema, share: float, point: Point, cell: str
) -> Backtest:
    """A median is judged by absolute errors, and a mean by squared ones."""
    panel, origins, actual = evidence.adjusted.original, evidence.origins, evidence.outcomes
    known, power = ~np.isnan(actual), 2 if point == "mean" else 1
    made = model.deliver(evidence.adjusted, origins, evidence.combined(model.design.mix), point)

    def losses(forecast: np.ndarray) -> np.ndarray:
        """For each origin, in standard deviations of its series, so that all series count alike."""
        return np.nansum(np.abs((forecast - actual) / evidence.units[:, None]) ** power, axis=1)

    methods = {"model": made.forecast}
    if (linear := model.linear_alone(evidence.adjusted, origins, evidence.members)) is not None:
        methods["linear"] = linear
    repeated = naive_forecasts([Naive(period) for period in (1, *panel.framing.periods)], panel, origins)
    baselines = {"last_value": repeated.pop(Naive()).numpy()}
    # Of several seasons, the baseline gets the one that does best here.
    season = min(repeated, key=lambda naive: losses(repeated[naive].numpy()).sum(), default=None)
    if season:
        baselines["seasonal_naive"] = repeated[season].numpy()
    methods |= baselines
    without = _without_each_part(model, evidence, point)
    loss = {name: losses(forecast) for name, forecast in (methods | without).items()}
    blocks = chance.blocks(panel, origins, panel.lengths)
    slack = 1e-9 * np.abs(actual)
    inside = (made.lower - slack <= actual) & (actual <= made.upper + slack)

    def compare(others: list[str], rows: np.ndarray | slice = slice(None)) -> Comparison:
        """With the best of the others."""
        rival = min(others, key=lambda name: loss[name][rows].sum())
        return _compare(loss["model"][rows], loss[rival][rows], rival, blocks[rows], power)

    targets = {}
    for index, name in enumerate(schema.targets):
        if known[rows := origins.target == index].any():
            targets[name] = TargetScores(
                {method: _score(forecast[rows], actual[rows]) for method, forecast in methods.items()},
                float(inside[rows].sum() / known[rows].sum()),
                compare(list(baselines), rows),
                {part: compare([part], rows) for part in without},
            )
    steps = int(np.flatnonzero(known.any(0)).max()) + 1
    counts = np.maximum(known.sum(0), 1)
    scale = evidence.units[:, None] if panel.targets * len(panel.starts) > 1 else 1.0
    by_step = {name: np.nansum(np.abs(f - actual) / scale, 0) / counts for name, f in methods.items()}
    return Backtest(
        cell=cell,
        horizon=panel.horizon,
        forecasts=len(origins),
        season=season.period if season else None,
        level=share,
        coverage=float(inside.sum() / known.sum()),
        against_naive=compare(list(baselines)),
        against_linear=compare(["linear"]) if "linear" in methods else None,
        targets=targets,
        error_by_step={name: errors[:steps].tolist() for name, errors in by_step.items()},
        parts={part: compare([part]) for part in without},
        point=point,
    )


def _without_each_part(model: Ensemble, evidence: Evidence, point: Point) -> dict[str, np.ndarray]:
    """By the name of a part, the forecast (origins, horizon) that the others give."""
    mix, fitted, paths = model.design.mix, evidence.members.fitted, {}
    if fitted is not None and evidence.members.pretrained is not None:
        paths["pretrained"] = evidence.combined(replace(mix, pretrained=(0.0,) * len(mix.pretrained)))
        paths["fitted"] = evidence.combined(replace(mix, pretrained=(1.0,) * len(mix.pretrained)))
    if fitted is not None:
        linear = evidence.members._replace(fitted=fitted + fitted[3] - fitted[0])
        paths["trained"] = replace(evidence, members=linear).combined(mix)
    if model.events:
        paths["events"] = evidence.combined(mix)
    return {
        part: model.deliver(
            evidence.adjusted, evidence.origins, each, point, events=part != "events"
        ).forecast
        for part, each in paths.items()
    }


def _score(forecast: np.ndarray, actual: np.ndarray) -> Score:
    known = ~np.isnan(actual)
    error, size = np.abs(forecast - actual)[known], (np.abs(forecast) + np.abs(actual))[known]
    smape = 200 * np.divide(error, size, out=np.zeros_like(error), where=size > 0).mean()
    return Score(float(error.mean()), float(np.sqrt(np.square(error).mean())), float(smape))


def _compare(own: np.ndarray, other: np.ndarray, name: str, blocks: np.ndarray, power: int) -> Comparison:
    """From two methods' losses at each origin, which are errors to this `power`."""
    rounding = 1e-4**power * len(blocks)  # neither side wins on errors this small
    gain = float(1 - (max(own.sum(), rounding) / max(other.sum(), rounding)) ** (1 / power))
    margin = chance.margin(other - own, blocks)
    return Comparison(name, gain, None if margin is None else bool(abs((other - own).sum()) > margin))
