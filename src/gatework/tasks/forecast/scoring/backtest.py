"""Scores rolling forecasts beside simple baselines, and beside the model without each of its parts."""

from dataclasses import replace

import numpy as np

from gatework.data.schema import Schema
from gatework.tasks.forecast.data.splits import SHOWN_SERIES
from gatework.tasks.forecast.model.ensemble import Ensemble, Point, naive_forecasts
from gatework.tasks.forecast.model.naive import Naive
from gatework.tasks.forecast.model.weighing import Evidence
from gatework.tasks.forecast.scoring import chance
from gatework.tasks.forecast.scoring.scores import Backtest, Comparison, Score, TargetScores

View = tuple[str, str | None]  # a target, and one of its series or None for all


class Scorer:
    """Scores held-out forecasts: a median by absolute errors, and a mean by squared ones."""

    def __init__(
        self, model: Ensemble, evidence: Evidence, schema: Schema, share: float, point: Point, cell: str
    ) -> None:
        self.evidence, self.targets = evidence, schema.targets
        self.share, self.point, self.cell = share, point, cell
        self.panel, self.origins = panel, origins = evidence.adjusted.original, evidence.origins
        self.actual, self.known = evidence.outcomes, ~np.isnan(evidence.outcomes)
        self.power = 2 if point == "mean" else 1
        self.made = made = model.deliver(
            evidence.adjusted, origins, evidence.combined(model.design.mix), point
        )
        self.methods = {"model": made.forecast}
        if (linear := model.linear_alone(evidence.adjusted, origins, evidence.members, point)) is not None:
            self.methods["linear"] = linear
        repeated = naive_forecasts([Naive(period) for period in (1, *panel.framing.periods)], panel, origins)
        baselines = {"last_value": repeated.pop(Naive()).numpy()}
        # Of several seasons, the baseline gets the one that does best here.
        self.season = min(
            repeated, key=lambda naive: self._losses(repeated[naive].numpy()).sum(), default=None
        )
        if self.season:
            baselines["seasonal_naive"] = repeated[self.season].numpy()
        self.methods |= baselines
        without = _without_each_part(model, evidence, point)
        self.baselines, self.parts = list(baselines), list(without)
        self.losses = {name: self._losses(forecast) for name, forecast in (self.methods | without).items()}
        slack = 1e-9 * np.abs(self.actual)
        self.inside = (made.lower - slack <= self.actual) & (self.actual <= made.upper + slack)

    def backtest(self, rows: np.ndarray | None = None) -> Backtest:
        """Of all origins, or of those that `rows` marks."""
        rows = np.ones(len(self.origins), bool) if rows is None else rows
        known, actual, targets = self.known[rows], self.actual[rows], {}
        for index in np.unique(self.origins.target[rows]):
            own = rows & (self.origins.target == index)
            targets[self.targets[index]] = TargetScores(
                {name: _score(forecast[own], self.actual[own]) for name, forecast in self.methods.items()},
                float(self.inside[own].sum() / self.known[own].sum()),
                self._against(self.baselines, own),
                {part: self._against([part], own) for part in self.parts},
            )
        steps, counts = int(np.flatnonzero(known.any(0)).max()) + 1, np.maximum(known.sum(0), 1)
        several = len(targets) > 1 or np.ptp(self.origins.series[rows])
        scale = self.evidence.units[rows, None] if several else 1.0
        errors = {name: np.abs(forecast[rows] - actual) / scale for name, forecast in self.methods.items()}
        return Backtest(
            cell=self.cell,
            horizon=self.panel.horizon,
            forecasts=int(rows.sum()),
            season=self.season.period if self.season else None,
            level=self.share,
            coverage=float(self.inside[rows].sum() / known.sum()),
            against_naive=self._against(self.baselines, rows),
            against_linear=self._against(["linear"], rows) if "linear" in self.methods else None,
            targets=targets,
            error_by_step={
                name: (np.nansum(each, 0) / counts)[:steps].tolist() for name, each in errors.items()
            },
            parts={part: self._against([part], rows) for part in self.parts},
            point=self.point,
        )

    def views(self) -> dict[View, Backtest]:
        """The backtest of each target if there are several, and of each series that a report shows."""
        names, origins = self.panel.names, self.origins
        chosen: dict[View, np.ndarray] = {}
        shown = range(min(-(-SHOWN_SERIES // len(self.targets)), len(names))) if len(names) > 1 else ()
        for index, target in enumerate(self.targets):
            own: dict[View, np.ndarray] = (
                {(target, None): origins.target == index} if len(self.targets) > 1 else {}
            )
            chosen |= own | {
                (target, names[n]): (origins.target == index) & (origins.series == n) for n in shown
            }
        return {view: self.backtest(rows) for view, rows in chosen.items() if rows.any()}

    def _losses(self, forecast: np.ndarray) -> np.ndarray:
        """For each origin, in standard deviations of its series, so that all series count alike."""
        return np.nansum(
            np.abs((forecast - self.actual) / self.evidence.units[:, None]) ** self.power, axis=1
        )

    def _against(self, others: list[str], rows: np.ndarray) -> Comparison:
        """With the best of the others."""
        rival = min(others, key=lambda name: self.losses[name][rows].sum())
        blocks = chance.blocks(self.panel, self.origins[rows], self.panel.lengths)
        return _compare(self.losses["model"][rows], self.losses[rival][rows], rival, blocks, self.power)


def _without_each_part(model: Ensemble, evidence: Evidence, point: Point) -> dict[str, np.ndarray]:
    """By the name of a part, the forecast (origins, horizon) that the others give."""
    mix, fitted, paths = model.design.mix, evidence.members.fitted, {}
    if fitted is not None and evidence.members.pretrained is not None:
        paths["pretrained"] = evidence.combined(mix.only(pretrained=False))
        paths["fitted"] = evidence.combined(mix.only(pretrained=True))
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
