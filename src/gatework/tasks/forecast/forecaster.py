"""`Forecaster`: the public face of forecasting."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
import pandas as pd
import torch

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.wording import count
from gatework.data.schema import Schema
from gatework.data.series.reading import Dataset, SeriesOptions
from gatework.data.values.names import Names
from gatework.tasks.cells import Cell
from gatework.tasks.estimator import Estimator
from gatework.tasks.forecast import backtest, bands, fitting, seen, sources, tables
from gatework.tasks.forecast.model import LONGEST_HORIZON, Blueprint, Model
from gatework.tasks.forecast.panel import Panel
from gatework.tasks.forecast.scores import Backtest
from gatework.tasks.forecast.seasons import LONGEST_LOOKBACK
from gatework.tasks.forecast.sources import Data
from gatework.tasks.forecast.splits import scoring_origins
from gatework.tasks.model_file import FilePath, ModelFile, prefixed, rebuild, section
from gatework.tasks.options import whole_number
from gatework.tasks.training.loop import History


@dataclass(frozen=True)
class _Record:
    """The settings in a model file."""

    options: dict[str, Any]
    schema: Schema
    blueprint: Blueprint
    backtest: Backtest
    history: History
    notes: tuple[str, ...]


class Forecaster(Estimator):
    """Forecasts `horizon` steps of one or many targets and series, with a band that holds `level` per cent.

    Data is a path or a DataFrame, or a list of them. `target`, `time` and `series` name columns where the
    table leaves doubt, and `reading` takes the other fields of `SeriesOptions`, such as `future` and
    `missing`. `lookback` is chosen from the data unless it is given. `max_time` is in seconds.

    After `fit`, `backtest_` holds scores on rows that training never saw (print it), `history_` the
    learning curve, and `notes_` what was understood and done.
    """

    task: ClassVar[str] = "forecast"

    def __init__(
        self,
        horizon: int,
        *,
        target: Names = None,
        time: Names = None,
        series: Names = None,
        level: float = 80,
        lookback: int | None = None,
        cell: Cell = "lstm",
        seed: int = 0,
        device: str | torch.device = "auto",
        max_time: float | None = None,
        **reading: Any,
    ) -> None:
        super().__init__(cell, seed, device, max_time)
        self.horizon, self.level, self.lookback = horizon, level, lookback
        vars(self).update(vars(SeriesOptions(target=target, time=time, series=series, **reading)))

    @property
    def reading(self) -> SeriesOptions:
        return SeriesOptions(**{field.name: getattr(self, field.name) for field in fields(SeriesOptions)})

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params()
        return vars(params.pop("reading")) | params

    def fit(self, data: Data, *, checkpoint: FilePath | None = None, resume: bool = False) -> Self:
        """Train and backtest. Unfinished work is kept in `checkpoint`, and `resume` goes on with it."""
        clock, device = self._check_options(checkpoint, resume)
        share, horizon = self._share(None), whole_number("horizon", self.horizon, 1, LONGEST_HORIZON)
        lookback = self.lookback
        if lookback is not None:
            lookback = whole_number("lookback", lookback, 2, LONGEST_LOOKBACK)
        dataset = sources.read(data, self.reading, None, self.progress)
        run = self._start_run(clock, sources.content(dataset), checkpoint, resume)
        fitted = fitting.fit(dataset, horizon, lookback, share, self.cell, device, run)
        self.model_, self.backtest_, self.history_ = fitted.model, fitted.backtest, fitted.history
        # Later data needs no column that the model does without.
        unused = () if fitted.model.blueprint.recipe.view.past_scales else ("past",)
        columns = tuple(column for column in dataset.schema.columns if column.role not in unused)
        self.schema_ = replace(dataset.schema, columns=columns)
        self.notes_ = (*map(str, dataset.notes), fitting.describe(fitted.model.blueprint, dataset))
        # The backtest's forecasts, for the report. They hold the user's data, so no file keeps them.
        self.backtest_table_: pd.DataFrame | None = fitted.table
        self._marks = seen.mark(dataset)
        self._protect(data)
        if not self.backtest_.against_naive.better:
            self.progress.poor_result(self.backtest_.verdict)
        return self

    def read(self, data: Data, **reading: Any) -> Dataset:
        """Read data as the training data was read. The other methods take the result too."""
        self._check_fitted()
        options = replace(SeriesOptions(sheet=self.reading.sheet), **reading)
        return sources.read(data, options, self.schema_, self.progress)

    def predict(self, data: Data, *, level: float | None = None) -> pd.DataFrame:
        """The steps after the last row of each series: [series,] time, target, forecast, lower, upper."""
        dataset, panel = self._panel(data)
        sources.check_future(dataset, panel.horizon)
        origins = sources.final_origins(dataset, panel, self.lookback_, self.progress)
        return tables.forecast_table(dataset, panel, origins, self.model_(panel, origins, self._share(level)))

    def evaluate(self, data: Data, *, level: float | None = None) -> Backtest:
        """Score rolling forecasts on the rows that training never saw; without any, give `backtest_`."""
        dataset, panel = self._panel(data)
        first = self._first_unseen(dataset, panel)
        origins = scoring_origins(panel, first, panel.lengths, backtest.MOST_VALUES)
        if not len(origins):
            if not seen.rows_seen(dataset, self._marks).any():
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

    def _contents(self) -> tuple[_Record, dict[str, torch.Tensor]]:
        learned = self.schema_, self.model_.blueprint, self.backtest_, self.history_, self.notes_
        tensors = prefixed(self.model_.state_dict(), "model") | {"seen": self._marks}
        return _Record(self._lasting_options(), *learned), tensors

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        """Use `gatework.load`, which turns any fault in the file into a clear error."""
        record = msgspec.convert(file.settings, _Record)
        record.blueprint.check_against(record.schema)
        self = cls(**record.options)
        self.model_ = rebuild(lambda: Model(record.blueprint), section(file.tensors, "model"))
        self.schema_, self.backtest_, self.history_ = record.schema, record.backtest, record.history
        self.notes_, self.backtest_table_ = record.notes, None
        self._marks = file.tensors["seen"].long().view(-1, 2)
        self._share(None)
        return self

    def _share(self, level: float | None) -> float:
        return bands.as_share(self.level if level is None else level)

    def _panel(self, data: Data) -> tuple[Dataset, Panel]:
        dataset = self.read(data)
        return dataset, Panel.of(dataset, self.model_.blueprint.framing)

    def _first_unseen(self, dataset: Dataset, panel: Panel) -> np.ndarray:
        """(series,): the first row that training never saw, and that has a fair history before it."""
        rows = seen.rows_seen(dataset, self._marks)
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
