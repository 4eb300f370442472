"""`Forecaster`: the public face of forecasting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
import torch

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.overwriting import FilePath
from gatework.base.wording import count
from gatework.data.schema import Schema
from gatework.data.series.reading import Dataset, SeriesOptions
from gatework.data.values.names import Names
from gatework.tasks.estimator import Estimator, HeldOut, paths_among
from gatework.tasks.forecast import fitting
from gatework.tasks.forecast.data import seen, sources, tables
from gatework.tasks.forecast.data.panel import Panel
from gatework.tasks.forecast.data.seasons import LONGEST_LOOKBACK
from gatework.tasks.forecast.data.sources import Data
from gatework.tasks.forecast.data.splits import scoring_origins
from gatework.tasks.forecast.model import bands
from gatework.tasks.forecast.model.combined import LONGEST_HORIZON, Blueprint, Model
from gatework.tasks.forecast.model.network import Network
from gatework.tasks.forecast.scoring import backtest
from gatework.tasks.forecast.scoring.scores import Backtest
from gatework.tasks.model_file import prefixed, rebuild, section
from gatework.tasks.options import whole_number


@dataclass(frozen=True)
class _Record:
    schema: Schema
    blueprint: Blueprint
    backtest: Backtest
    notes: tuple[str, ...]
    spans: seen.Spans | None  # None in a file from before they were kept


@dataclass(kw_only=True, eq=False, repr=False)
class Forecaster(Estimator[Network]):
    """Forecasts one or many targets and series, with a prediction interval.

    It also takes the options of `Estimator`. The reader works out those below where it can.

    Args:
        horizon: How many steps to forecast.
        level: The percentage of outcomes that the prediction interval should hold.
        lookback: Steps of history that a forecast reads. By default it is chosen from the data.
        target: The columns to forecast. By default, every measure.
        time: The time's columns, or "none" for row order.
        series: The columns that name the series, or "none" for one series.
        future: Covariates that are known ahead.
        past: Past covariates, or "none". By default, the other columns.
        frequency: The step, such as "h", "D" or "M". Finer rows are averaged.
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
    lookback: int | None = None
    target: Names = None
    time: Names = None
    series: Names = None
    future: Names = None
    past: Names = None
    frequency: str | None = None
    layout: str | None = None
    missing: str | float | Sequence[str | float] | None = None
    dayfirst: bool | None = None
    decimal: str | None = None
    sheet: str | None = None

    task = "forecast"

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
            data: A path or a DataFrame, or a list of them.
            checkpoint: A file in which unfinished training is kept.
            resume: Go on from that file.
            warm_start: Go on training this model, instead of starting from random weights.
        """
        session = self._begin(checkpoint, resume, warm_start)
        if warm_start:
            raise InputError("A forecaster cannot go on training. Train a new one on all the rows.")
        share, horizon = self._share(None), whole_number("horizon", self.horizon, 1, LONGEST_HORIZON)
        lookback = self.lookback
        if lookback is not None:
            lookback = whole_number("lookback", lookback, 2, LONGEST_LOOKBACK)
        dataset = sources.read(data, self.reading, None, self.progress)
        run = self._run(session, sources.content(dataset))
        fitted = fitting.fit(dataset, horizon, lookback, share, self.cell, session.device, run)
        self.model_, self.backtest_ = fitted.model, fitted.backtest
        # Later data needs no column that the model does without.
        unused = () if fitted.model.blueprint.recipe.view.past_scales else ("past",)
        columns = tuple(column for column in dataset.schema.columns if column.role not in unused)
        self.schema_ = replace(dataset.schema, columns=columns)
        self.notes_ = (*map(str, dataset.notes), fitting.describe(fitted.model.blueprint, dataset))
        # The backtest's forecasts, for the report. They hold the user's data, so no file keeps them.
        self.backtest_table_: pd.DataFrame | None = fitted.table
        self._spans: seen.Spans | None = seen.spans_of(dataset)
        if not self.backtest_.against_naive.better:
            self.progress.poor_result(self.backtest_.verdict)
        relative, sample = 1 - self.backtest_.against_naive.gain, count(self.backtest_.forecasts, "forecast")
        held_out = HeldOut("Relative error", relative, False, sample, 1.0, "The naive forecast")
        return self._finish(
            self.model_.network, fitted.history, held_out, seen.footprint_of(dataset), paths_among(data)
        )

    def read(self, data: Data, **reading: Any) -> Dataset:
        """Read data as the training data was read. The other methods take the result too."""
        self._check_fitted()
        options = self._reading(SeriesOptions, reading, kept=["sheet"])
        return sources.read(data, options, self.schema_, self.progress)

    def predict(self, data: Data, *, level: float | None = None) -> pd.DataFrame:
        """The steps after the last row of each series: [series,] time, target, forecast, lower, upper."""
        dataset, panel = self._panel(data)
        sources.check_future(dataset, panel.horizon)
        origins = sources.final_origins(dataset, panel, self.lookback_, self.progress)
        return tables.forecast_table(dataset, panel, origins, self.model_(panel, origins, self._share(level)))

    def evaluate(self, data: Data, *, level: float | None = None, **reading: Any) -> Backtest:
        """Score rolling forecasts on the rows that training never saw; without any, give `backtest_`."""
        dataset, panel = self._panel(self.read(data, **reading))
        first = self._first_unseen(dataset, panel)
        origins = scoring_origins(panel, first, panel.lengths, backtest.MOST_VALUES)
        if not len(origins):
            if not seen.rows_seen(dataset, self._spans or {}, self._footprint).any():
                raise InputError(f"Too few rows to score: a forecast reads the {self.lookback_} before it.")
            self.progress.warn(
                "The model was trained on these rows, so these are the scores of its own backtest."
            )
            return self.backtest_
        share = self._share(level)
        return backtest.score(self.model_, dataset, panel, origins, self.model_(panel, origins, share), share)

    def roll(self, data: Data, *, every: int = 1, level: float | None = None) -> pd.DataFrame:
        """A forecast from `every` so many of the rows that training never saw, beside what happened.

        The columns are those of `predict`, with `step`, `linear` (without the network) and `actual`.
        """
        dataset, panel = self._panel(data)
        first, last = self._first_unseen(dataset, panel), panel.lengths - panel.horizon
        every = whole_number("every", every, 1, 2**31)
        forecasts = panel.targets * int((last - first).clip(0).sum()) // every
        check_size("The result", 9 * forecasts * panel.horizon, "cells")
        origins = panel.usable(panel.origins(first, last, every), panel.lengths)
        if not len(origins):
            raise InputError(
                f"The data needs {count(panel.horizon, 'row')} that the model was not trained on."
            )
        return tables.backtest_table(dataset, panel, origins, self.model_(panel, origins, self._share(level)))

    @property
    def lookback_(self) -> int:
        """How many last rows a forecast reads."""
        return self.model_.blueprint.recipe.view.lookback

    def _record(self) -> tuple[_Record, dict[str, torch.Tensor]]:
        record = _Record(self.schema_, self.model_.blueprint, self.backtest_, self.notes_, self._spans)
        return record, prefixed(self.model_.state_dict(), "model")

    def _restore(self, settings: dict[str, Any], tensors: Mapping[str, torch.Tensor]) -> Network:
        record = msgspec.convert(settings, _Record)
        record.blueprint.check_against(record.schema)
        self.model_ = rebuild(lambda: Model(record.blueprint), section(tensors, "model"))
        self.schema_, self.backtest_, self._spans = record.schema, record.backtest, record.spans
        self.notes_, self.backtest_table_ = record.notes, None
        self._share(None)
        return self.model_.network

    def _share(self, level: float | None) -> float:
        return bands.as_share(self.level if level is None else level)

    def _panel(self, data: Data) -> tuple[Dataset, Panel]:
        dataset = self.read(data)
        return dataset, Panel.of(dataset, self.model_.blueprint.framing)

    def _first_unseen(self, dataset: Dataset, panel: Panel) -> np.ndarray:
        """(series,): the first row that training never saw, and that has a fair history before it."""
        rows = seen.rows_seen(dataset, self._spans or {}, self._footprint)
        if self._spans is None:
            self.progress.warn(
                "This older model does not record which rows it was trained on. Any that are here flatter it."
            )
        elif not rows.any() and seen.is_untimed(dataset):
            self.progress.warn(
                "Without times, these rows cannot be told from training's. Any that it saw flatter it."
            )
        history = np.minimum(self.lookback_, np.maximum(panel.lengths // 2, sources.LEAST_VALUES))
        if 0 < rows.sum() < panel.lengths.sum():
            self.progress.note(
                f"Scoring leaves out {count(int(rows.sum()), 'row')} that the model was trained on."
            )
        if ((history < self.lookback_) & (rows < history)).any():
            self.progress.warn(
                f"The model reads {self.lookback_} rows, and some forecasts here have fewer before them. "
                "Include the earlier rows: those used in training are recognised and not scored."
            )
        return np.where(rows >= history, rows, history)
