"""Chooses the look-back, the scale and the inputs, by cross-validating the linear path."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gatework.base.errors import InputError
from gatework.base.wording import option
from gatework.tasks.forecast.data.panel import LONGEST_LOOKBACK, Origins, Panel
from gatework.tasks.forecast.data.seasons import closes_weekly
from gatework.tasks.forecast.data.splits import Splits, learning_origins
from gatework.tasks.forecast.data.windows import View
from gatework.tasks.forecast.model.linear import LinearPath, Recipe, Regression, Trial
from gatework.tasks.training.loop import Run

TRIAL_WINDOWS, FIT_WINDOWS = 6_000, 24_000
PLENTY = 20_000  # training values
MOST_SEPARATE_TARGETS = 32
STAGE = "Choosing the inputs"


class Search:
    """Reads no backtest row. What it measures for scaling comes from the training rows alone."""

    def __init__(self, panel: Panel, splits: Splits, lookback: int | None) -> None:
        self.panel, self.framing, self.splits = panel, panel.framing, splits
        self.lookbacks = [lookback] if lookback else self._lookbacks()
        if not lookback and closes_weekly(panel, splits.training, self.framing.periods):
            week = self.framing.periods[1]  # a shorter window can lie within the weekend
            if len(learning_origins(panel, week, splits.training, panel.horizon)):
                self.lookbacks = [length for length in self.lookbacks if length >= week] or [week]
        if not len(learning_origins(panel, self.lookbacks[-1], splits.training, panel.horizon)):
            raise InputError(
                f"The older rows, which training uses, hold no stretch with values for a look-back of "
                f"{self.lookbacks[-1]} and a horizon of {panel.horizon}. Give more rows, or lower "
                f"{option('lookback' if lookback else 'horizon')}."
            )
        self.origins = _sample(panel, self.lookbacks[-1], splits.validation, TRIAL_WINDOWS)
        # A flat window gives a flat forecast with no band, so sparse data needs a long one.
        flat = [self._flat_share(length) for length in self.lookbacks]
        self.lookbacks = [
            n for n, share in zip(self.lookbacks, flat, strict=True) if share <= flat[-1] + 0.01
        ]

    def best(self, run: Run) -> Trial:
        """Try one kind of change at a time, and keep what helps. When time is up, stop with what there is."""
        changes = [
            self._logarithms,
            self._lengths,
            self._anchors,
            self._no_calendar,
            self._weights,
        ]
        run.progress.advance(STAGE, 0.0)
        best = self.trial(self._first())
        for done, change in enumerate(changes, 1):
            start = best
            for recipe in change(start.recipe):
                if run.clock.used < 1 and recipe != start.recipe:
                    trial = self.trial(recipe)
                    enough = trial.score < start.score * (1 - self._margin(start.recipe, recipe))
                    if enough and (best is start or trial.score < best.score):
                        best = trial
            run.progress.advance(STAGE, done / len(changes))
        return best

    def trial(self, recipe: Recipe, earlier: LinearPath | None = None) -> Trial:
        return Regression(self.panel, recipe, self.origins, self.splits.validation, earlier).cross_validate()

    def _margin(self, old: Recipe, new: Recipe) -> float:
        """The share of the error that a change must remove. Below zero, the change wins a tie."""
        if new.view.lookback < old.view.lookback:
            # With enough data, the network can use history that the linear path cannot.
            return 0.03 if self.splits.training.sum() * self.panel.targets >= PLENTY else -0.002
        if new.view.asinh_scales != old.view.asinh_scales:
            return -0.002  # logarithms give the better intervals, as on prices
        return 0.003

    def _lookbacks(self) -> list[int]:
        """Whole seasons and horizons, ascending, that leave a few windows for each weight."""
        stops, horizon = self.splits.training, self.panel.horizon
        periods = self.framing.periods or (8,)
        wanted = {periods[0] * n for n in (1, 2, 4, 8)} | {periods[-1] * n for n in (1, 2, 4)}
        wanted |= {self._preferred(), -(-2 * horizon // periods[0]) * periods[0]}
        longest = min(max(700, 2 * periods[0], periods[-1], 2 * horizon), LONGEST_LOOKBACK)
        fitting = [
            length
            for length in sorted(wanted)
            if 2 <= length <= longest
            and np.maximum(stops - length - horizon, 0).sum() * self.panel.targets >= 1.5 * length
            and stops[stops >= 1.2 * length + horizon].sum() >= 0.75 * stops[stops > horizon + 2].sum()
        ]
        fitting = [length for length in fitting if length >= self._preferred() / 8] or fitting[-2:]
        return fitting or [int(np.clip((stops.max() - horizon) // 3, 2, periods[0]))]

    def _flat_share(self, lookback: int) -> float:
        origins = self.origins.sample(500)
        rows = self.panel.rows_ahead(origins)[:, :1] + np.arange(-lookback, 0)
        return float((np.ptp(self.panel.filled[origins.target[:, None], rows], axis=1) == 0).mean())

    def _preferred(self) -> int:
        periods = self.framing.periods or (8,)
        return periods[-1] * max(2, -(-max(48, 2 * self.panel.horizon) // periods[-1]))

    def _first(self) -> Recipe:
        lookback = min(self.lookbacks, key=lambda length: abs(length - self._preferred()))
        view = View(
            lookback,
            (),
            (0.0,) * self.panel.targets,
            self._cycles(),
            future_scales=self._scales(self.panel.future),
        )
        return self._with_lookback(Recipe(view), lookback)

    def _with_lookback(self, recipe: Recipe, lookback: int) -> Recipe:
        seasons = tuple(period for period in self.framing.periods if period <= lookback)
        return _viewing(recipe, lookback=lookback, seasons=seasons)

    def _scales(self, covariates: np.ndarray) -> tuple[float, ...]:
        if not covariates.size:
            return ()
        spreads = np.ma.masked_invalid(self.panel.spreads(covariates.T, self.splits.training))
        return tuple(spreads.mean(1).filled(1.0).tolist())

    def _cycles(self) -> tuple[int, ...]:
        """Only cycles that come round about twice: a single year cannot be told from a trend."""
        longest = self.splits.training.argmax()
        rows = self.panel.calendar[self.panel.starts[longest] :][: self.splits.training[longest]]
        turns = (np.diff(np.arctan2(*np.split(rows, 2, axis=1)), axis=0) % (2 * np.pi)).sum(0) / (2 * np.pi)
        return tuple(np.flatnonzero(turns >= 1.8).tolist())

    def _no_calendar(self, recipe: Recipe) -> Iterable[Recipe]:
        yield _viewing(recipe, cycles=())

    def _logarithms(self, recipe: Recipe) -> Iterable[Recipe]:
        columns = self.panel.actual[:, self.panel.before(self.splits.training)]
        positive = [values[values > 0] if not (values < 0).any() else values[:0] for values in columns]
        yield _viewing(
            recipe, asinh_scales=tuple(float(values.min() / 2) if len(values) else 0.0 for values in positive)
        )

    def _lengths(self, recipe: Recipe) -> Iterable[Recipe]:
        return (self._with_lookback(recipe, lookback) for lookback in self.lookbacks)

    def _anchors(self, recipe: Recipe) -> Iterable[Recipe]:
        return (replace(recipe, anchor=anchor) for anchor in range(2, recipe.view.naive_count, 2))

    def _weights(self, recipe: Recipe) -> Iterable[Recipe]:
        """Weights for each target. Past covariates need them, since each target answers them differently."""
        if self.panel.targets > MOST_SEPARATE_TARGETS:
            return
        recipe = replace(recipe, separate=self.panel.targets > 1)
        yield recipe
        if scales := self._scales(self.panel.past):
            lags = min(max(self.panel.horizon, 8), recipe.view.lookback, 256 // len(scales))
            yield _viewing(replace(recipe, past_lags=lags), past_scales=scales)


def solve(panel: Panel, trial: Trial, stops: np.ndarray, hurried: bool) -> LinearPath:
    """Fit a recipe to the rows before `stops`; on fewer windows when a time limit presses."""
    origins = _sample(panel, trial.recipe.view.lookback, stops, TRIAL_WINDOWS if hurried else FIT_WINDOWS)
    return Regression(panel, trial.recipe, origins, stops, trial.earlier).solve(trial)


def _sample(panel: Panel, lookback: int, stops: np.ndarray, most: int) -> Origins:
    """Long horizons take fewer windows, so that memory stays the same."""
    return learning_origins(panel, lookback, stops, panel.horizon).sample(
        most * 200 // max(panel.horizon, 200)
    )


def _viewing(recipe: Recipe, **changes: Any) -> Recipe:
    return replace(recipe, view=replace(recipe.view, **changes))
