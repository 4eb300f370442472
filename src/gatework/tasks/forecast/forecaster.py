"""`Forecaster`: the public face of forecasting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, get_args

import msgspec
import numpy as np
import pandas as pd
import torch
from torch import nn

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.overwriting import FilePath
from gatework.base.wording import count, listing, option, quote
from gatework.data.schema import Schema
from gatework.data.series.reading import Dataset, SeriesOptions
from gatework.data.values.names import Names
from gatework.tasks.estimator import Estimator, HeldOut, paths_among
from gatework.tasks.forecast import fitting, prediction
from gatework.tasks.forecast.data import seen, sources, tables
from gatework.tasks.forecast.data.panel import LONGEST_HORIZON, LONGEST_LOOKBACK, Panel
from gatework.tasks.forecast.data.sources import Data
from gatework.tasks.forecast.data.splits import scoring_origins
from gatework.tasks.forecast.description import describe, sparse_advice
from gatework.tasks.forecast.model import intervals
from gatework.tasks.forecast.model.ensemble import Design, Ensemble, Point, combine
from gatework.tasks.forecast.model.weighing import Evidence
from gatework.tasks.forecast.scoring.backtest import Scorer
from gatework.tasks.forecast.scoring.scores import Backtest
from gatework.tasks.model_file import prefixed, rebuild, section
from gatework.tasks.options import whole_number

MOST_SCORED = 4_000  # forecasts in one call of `evaluate`, if the pretrained network must make them
FORECASTS_A_SECOND = 100  # of the time limit, for the backtest
FAIR_HISTORY = 8  # rows before a scored forecast, where no fitted model needs more


@dataclass(frozen=True)
class _Record:
    schema: Schema
    design: Design
    backtest: Backtest
    notes: tuple[str, ...]
    spans: seen.Spans | None  # None in a file from before they were kept
    by_target: dict[str, Backtest] = field(default_factory=dict)


@dataclass(kw_only=True, eq=False, repr=False)
class Forecaster(Estimator[nn.Module]):
    """Forecasts one or many targets and series, with a prediction interval.

    A pretrained LSTM forecasts any series of three values or more. With over 300 values or past covariates,
    a model is also fitted to the data, and held-out rows decide the weight of each.

    It also takes the options of `Estimator`. The reader works out those below where it can.

    Args:
        horizon: How many steps to forecast.
        level: The percentage of outcomes that the prediction interval should hold.
        point: "median", the forecast with the least absolute error; or "mean", for demand that must add up.
        period: The length of the season in steps, or of two; 1 for none. By default the dates give it, or
            else the values.
        lookback: Steps of history that the fitted model reads. By default it is chosen from the data.
        pretrained: Whether to use the pretrained LSTM. Without it, a model is always fitted.
        target: The columns to forecast. By default, every measure.
        time: The time's columns, or "none" for row order.
        series: The columns that name the series, or "none" for one series.
        future: Covariates that are known ahead.
        past: Past covariates, or "none". By default, the other columns.
        frequency: The step, such as "h", "D" or "M". Finer rows are averaged if they are evenly spaced.
        aggregate: How the rows of one step are combined: "sum", "mean", "count" or "last". With "sum" and
            "count", a step without rows is 0.
        holidays: A country ("US", "China"), a region ("DE-BY") or an exchange ("NYSE").
        layout: "long", or "rows" or "columns" for one series in each.
        missing: Codes that stand for a missing value, such as -200 or "COLUMN=CODE".
        dayfirst: Whether 01/02/2020 is in February.
        decimal: The decimal mark, "." or ",".
        sheet: The sheet of a workbook.

    Attributes:
        backtest_: Scores on rows that training never saw. Print it.
        notes_: What was understood and done.
    """

    horizon: int = field(kw_only=False)
    level: float = 80
    point: str = "median"
    period: int | Sequence[int] | None = None
    lookback: int | None = None
    pretrained: bool = True
    target: Names = None
    time: Names = None
    series: Names = None
    future: Names = None
    past: Names = None
    frequency: str | None = None
    aggregate: str | None = None
    holidays: str | None = None
    layout: str | None = None
    missing: str | float | Sequence[str | float] | None = None
    dayfirst: bool | None = None
    decimal: str | None = None
    sheet: str | None = None

    task = "forecast"
    cell_alone: ClassVar[dict[str, Any]] = {"pretrained": False}
    structural = (
        *("cell", "horizon", "period", "lookback", "pretrained", "target", "future", "past"),
        *("frequency", "holidays"),
    )

    @property
    def reading(self) -> SeriesOptions:
        return self._reading(SeriesOptions)

    def fit(
        self,
        data: Data,
        *,
        checkpoint: FilePath | None = None,
        resume: bool = False,
        warm_start: bool = False,
    ) -> Self:
        """Train and backtest.

        Args:
            data: A path or a DataFrame, or a list of them; an array of (steps,) or (steps, targets); or a
                list or dict of such arrays, one for each series.
            checkpoint: A file in which unfinished training is kept.
            resume: Go on from that file.
            warm_start: Go on training this model, instead of starting from random weights.
        """
        session = self._begin(checkpoint, resume, warm_start)
        request, earlier = self._request(), self.model_ if warm_start else None
        dataset = self.read_for_training(data, warm_start)
        main, *others = sources.by_frequency(dataset)
        if not main.series:
            raise InputError(
                f"No series is {dataset.schema.frequency}, as the model's were. Train a new model."
            )
        sources.check_length(main)
        if warm_start and seen.rows_seen(main, self._spans or {}, self._footprint)[0].any():
            self.progress.note(
                "The earlier model saw some of these rows. If the backtest has any, they flatter it."
            )
        run = self._run(session, sources.content(dataset))
        fitted = fitting.fit(main, replace(request, fine_tune=not others), session.device, run, earlier)
        model, scores = fitted.model, fitted.backtest
        self.model_: Ensemble = model
        self.backtest_ = scores
        # Later data needs no column that the model does without.
        unused = () if model.fitted and model.fitted.blueprint.recipe.view.past_scales else ("past",)
        columns = tuple(column for column in dataset.schema.columns if column.role not in unused)
        self.schema_ = replace(dataset.schema, columns=columns)
        found = [
            *describe(model, main, bool(others)),
            *sparse_advice(main, model.design.periods, request.point),
        ]
        self.progress.show(found)
        self.notes_ = tuple(map(str, (*dataset.notes, *found)))
        # The backtest's forecasts, for the report. They hold the user's data, so no file keeps them.
        self.backtest_table_: pd.DataFrame | None = fitted.table
        self._views = fitted.views
        self._spans: seen.Spans | None = seen.merged(self._spans if warm_start else None, seen.spans_of(main))
        if scores.delivered or not scores.against_naive.better:
            self.progress.poor_result(scores.verdict)
        relative, sample = 1 - scores.against_naive.gain, count(scores.forecasts, "forecast")
        held_out = HeldOut("Relative error", relative, False, sample, 1.0, "The naive forecast")
        footprint = seen.footprint_of(main)
        return self._finish(
            self._network(),
            fitted.history,
            held_out if scores.forecasts else None,
            footprint,
            paths_among(data),
        )

    def read_for_training(self, data: Data, warm_start: bool = False) -> Dataset:
        """Read data as `fit` does, which takes the result too."""
        return sources.read(data, self.reading, self.schema_ if warm_start else None, self.progress)

    def read(self, data: Data, **reading: Any) -> Dataset:
        """Read data as the training data was read. The other methods take the result too.

        Args:
            data: As for `fit`.
            **reading: How this file differs, such as `decimal` or `aggregate`.
        """
        self._check_fitted()
        options = self._reading(SeriesOptions, reading, kept=["sheet"])
        return sources.read(data, options, self.schema_, self.progress)

    def predict(
        self, data: Data, *, horizon: int | None = None, level: float | None = None, point: str | None = None
    ) -> pd.DataFrame:
        """Forecast the steps after the last row of each series.

        Args:
            data: The history, as for `fit`.
            horizon: How many steps. Like the next two, it may differ from training's.
            level: The percentage of outcomes that the interval should hold.
            point: "median" or "mean".

        Returns:
            A row for each step, series and target: [series,] time, target, forecast, lower, upper.
        """
        dataset = self.read(data)
        steps = self.model_.design.framing.horizon if horizon is None else horizon
        asked = whole_number("horizon", steps, 1, LONGEST_HORIZON), self._share(level), self._point(point)
        main, *others = sources.by_frequency(dataset)
        models = [(self.model_, main)] if main.series else []
        models += [
            (fitting.pretrained_only(each, fitting.Request(*asked), self.model_), each) for each in others
        ]
        parts = [prediction.predict(model, each, *asked, self.progress) for model, each in models]
        if len(parts) == 1:
            return parts[0]
        position = {series.name: number for number, series in enumerate(dataset.series)}
        table = pd.concat(parts).sort_values("series", key=lambda names: names.map(position), kind="stable")
        return table.reset_index(drop=True)

    def evaluate(
        self, data: Data, *, level: float | None = None, point: str | None = None, **reading: Any
    ) -> Backtest:
        """Score rolling forecasts on the rows that training never saw; without any, give `backtest_`.

        Args:
            data: As for `fit`. Include the earlier rows: those of training are recognised and not scored.
            level: As for `predict`.
            point: As for `predict`.
            **reading: As for `read`.
        """
        panel, first, any_seen = self._unseen(self.read(data, **reading))
        origins = scoring_origins(
            panel, first, panel.lengths, MOST_SCORED if self.model_.pretrained else 2**62
        )
        if not len(origins):
            if not any_seen:
                raise InputError(f"Too few rows to score: a forecast needs {sources.LEAST_VALUES} before it.")
            self.progress.warn(
                "The model was trained on these rows, so these are the scores of its own backtest."
            )
            return self.backtest_
        model, share = self.model_, self._share(level)
        evidence = Evidence.of(model, model.adjust(panel), origins, panel.lengths, share)
        return Scorer(
            model, evidence, self.schema_, share, self._point(point), self.backtest_.cell
        ).backtest()

    def roll(
        self, data: Data, *, every: int = 1, level: float | None = None, point: str | None = None
    ) -> pd.DataFrame:
        """Forecasts from the rows that training never saw, beside what happened.

        Args:
            data: As for `evaluate`.
            every: The distance in rows between the forecasts' starts.
            level: As for `predict`.
            point: As for `predict`.

        Returns:
            The columns of `predict`, with `step` (1 is the first ahead), `linear` (the linear path alone; NaN
            if no model was fitted) and `actual`.
        """
        panel, first, _ = self._unseen(data)
        last, every = panel.lengths - panel.horizon, whole_number("every", every, 1, 2**31)
        forecasts = panel.targets * int((last - first).clip(0).sum()) // every
        check_size("The result", 9 * forecasts * panel.horizon, "cells")
        origins = panel.usable(panel.origins(first, last, every), panel.lengths)
        if not len(origins):
            raise InputError(
                f"The data needs {count(panel.horizon, 'row')} that the model was not trained on."
            )
        model, adjusted = self.model_, self.model_.adjust(panel)
        members = model.members(adjusted.base, origins, self._share(level), self._point(point) == "mean")
        paths = combine(members, model.design.mix, torch.from_numpy(origins.target))
        made = model.deliver(adjusted, origins, paths, self._point(point))
        linear = model.linear_alone(adjusted, origins, members)
        linear = np.full_like(made.forecast, np.nan) if linear is None else linear
        return tables.backtest_table(panel, self.schema_, origins, made, linear=linear)

    def backtest_of(self, target: str, series: str | None = None) -> Backtest | None:
        """`backtest_` for one target, or None if it is not known.

        Args:
            target: The target's name.
            series: Narrows it to one series. Only the first 40 are known, and a model file keeps none.
        """
        self._check_fitted()
        whole, only_series = self.backtest_, [*(self._spans or ())] == [series]
        view = self._views.get((target, None if only_series else series))
        if view is None:
            return whole if (series is None or only_series) and self.schema_.targets == (target,) else None
        delivered = {name: text for name, text in whole.delivered.items() if name == target}
        return replace(
            view, delivered=delivered, later_events=whole.later_events, out_of_time=whole.out_of_time
        )

    @property
    def lookback_(self) -> int:
        """How many last rows a forecast reads, where there are so many."""
        return self.model_.lookback

    def _record(self) -> tuple[_Record, dict[str, torch.Tensor]]:
        by_target = {target: scores for (target, series), scores in self._views.items() if series is None}
        record = _Record(
            self.schema_, self.model_.design, self.backtest_, self.notes_, self._spans, by_target
        )
        return record, prefixed(self.model_.state_dict(), "model")

    def _restore(self, settings: dict[str, Any], tensors: Mapping[str, torch.Tensor]) -> nn.Module:
        record = msgspec.convert(settings, _Record)
        record.design.check_against(record.schema)
        self.model_ = rebuild(
            lambda: Ensemble.untrained(record.design, record.schema), section(tensors, "model")
        )
        self.schema_, self.backtest_, self._spans = record.schema, record.backtest, record.spans
        self.notes_, self.backtest_table_ = record.notes, None
        self._views = {(target, None): scores for target, scores in record.by_target.items()}
        self._share(None)
        self._point(None)
        return self._network()

    def _network(self) -> nn.Module:
        return self.model_.fitted.network if self.model_.fitted else self.model_

    def _request(self) -> fitting.Request:
        horizon = whole_number("horizon", self.horizon, 1, LONGEST_HORIZON)
        lookback, periods = self.lookback, None
        if lookback is not None:
            lookback = whole_number("lookback", lookback, 2, LONGEST_LOOKBACK)
        if self.period is not None:
            typed = [int(each) if str(each).isdecimal() else each for each in np.ravel(self.period).tolist()]
            given = {whole_number("period", each, 1, LONGEST_LOOKBACK) for each in typed}
            if len(periods := tuple(sorted(given - {1}))) > 2:
                raise InputError(f"{option('period')} takes one or two periods. Keep the strongest.")
        point = _checked_point(self.point, self.pretrained)
        most = int(np.clip(FORECASTS_A_SECOND * (self.max_time or np.inf), 200, fitting.MOST_FORECASTS))
        return fitting.Request(
            horizon, self._share(None), point, lookback, periods, self.cell, bool(self.pretrained), most
        )

    def _share(self, level: float | None) -> float:
        return intervals.as_share(self.level if level is None else level)

    def _point(self, point: str | None) -> Point:
        return _checked_point(self.point if point is None else point, self.model_.pretrained is not None)

    def _unseen(self, data: Data) -> tuple[Panel, np.ndarray, bool]:
        """The panel; each series' first new row that has a fair history; and whether any row is old."""
        main, *others = sources.by_frequency(self.read(data))
        framing, lookback = self.model_.design.framing, self.model_.fitted_lookback
        if not main.series:
            raise InputError(
                f"Only series that are {main.schema.frequency} can be scored, and there is none."
            )
        if others:
            self.progress.note(f"Only the series that are {main.schema.frequency} are scored.")
        rows, doubts = seen.rows_seen(main, self._spans, self._footprint)
        self.progress.show(doubts)
        gridded = sources.on_clock(main, framing.local_time)
        if framing.local_time:
            pairs = zip(main.series, gridded.series, rows, strict=True)
            rows = np.array(
                [n and new.times.searchsorted(old.times[n - 1], "right") for old, new, n in pairs]
            )
        panel = Panel.of(gridded, framing)
        history = np.minimum(lookback or FAIR_HISTORY, np.maximum(panel.lengths // 2, sources.LEAST_VALUES))
        if 0 < rows.sum() < panel.lengths.sum():
            self.progress.note(
                f"Scoring leaves out {count(int(rows.sum()), 'row')} that the model was trained on."
            )
        if ((history < lookback) & (rows < history)).any():
            self.progress.warn(
                f"The model reads {lookback} rows, and some forecasts here have fewer before them. "
                "Include the earlier rows: those used in training are recognised and not scored."
            )
        return panel, np.maximum(rows, history), bool(rows.any())


def _checked_point(point: Any, pretrained: bool) -> Point:
    if point not in get_args(Point):
        raise InputError(
            f"{option('point')} cannot be {quote(point)}. Choose from {listing(get_args(Point))}."
        )
    if point == "mean" and not pretrained:
        raise InputError(
            f"{option('point', 'mean')} needs the pretrained LSTM, which this model lacks. Train one with it."
        )
    return point
