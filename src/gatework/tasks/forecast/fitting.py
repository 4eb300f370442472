"""From a data set to a forecaster: adjust, train, weigh the members, backtest, learn the newest rows."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch

from gatework.base.errors import InputError
from gatework.data.series.clock import follows_local_time
from gatework.data.series.reading import Dataset
from gatework.tasks.cells import Cell
from gatework.tasks.forecast.adjustments.adjuster import Adjusted, Adjuster
from gatework.tasks.forecast.adjustments.bounds import find_bounds
from gatework.tasks.forecast.adjustments.learning import fit_adjuster
from gatework.tasks.forecast.data import sources, tables
from gatework.tasks.forecast.data.level_shifts import LEAST_JUMP
from gatework.tasks.forecast.data.panel import Framing, Origins, Panel
from gatework.tasks.forecast.data.seasons import closes_weekly, find_periods
from gatework.tasks.forecast.data.shocks import LEAST_SHOCK
from gatework.tasks.forecast.data.splits import Splits, brief_origins, held_out_origins, tiling_origins
from gatework.tasks.forecast.model import fine_tuning, weighing
from gatework.tasks.forecast.model.ensemble import Design, Ensemble, Mix, Point, shipped_network
from gatework.tasks.forecast.model.search import Search
from gatework.tasks.forecast.model.weighing import Evidence
from gatework.tasks.forecast.pretrained import ARCHITECTURE
from gatework.tasks.forecast.pretrained.features import usable_periods
from gatework.tasks.forecast.scoring.backtest import Scorer, View
from gatework.tasks.forecast.scoring.scores import Backtest
from gatework.tasks.forecast.training import Training, side_run
from gatework.tasks.training import ranks
from gatework.tasks.training.loop import History, Run

MOST_FORECASTS = 3_000  # the pretrained network takes about a millisecond for each
FEW_VALUES = 300  # from which a fitted model learns too little to be worth its time


@dataclass(frozen=True)
class Request:
    """The forecaster's options, checked."""

    horizon: int
    share: float  # of the outcomes that the interval should hold
    point: Point = "median"
    lookback: int | None = None
    periods: tuple[int, ...] | None = None
    cell: Cell = "lstm"
    pretrained: bool = True
    most_forecasts: int = MOST_FORECASTS  # in the backtest
    fine_tune: bool = True  # not where the pretrained network must also serve other frequencies


@dataclass(frozen=True, eq=False)
class Fitted:
    model: Ensemble
    backtest: Backtest
    history: History
    table: pd.DataFrame | None  # backtest forecasts, one horizon after another
    views: dict[View, Backtest] = field(default_factory=dict)


def fit(
    data: Dataset, request: Request, device: torch.device, run: Run, earlier: Ensemble | None = None
) -> Fitted:
    """Fit a model where there is enough to learn from, and otherwise use what is already trained.

    Args:
        data: Series of one frequency.
        request: The options.
        device: Where the network trains.
        run: The seed, clock and checkpoint.
        earlier: A model to go on from. It is left as it is.
    """
    fitting = _Fitting(data, request, earlier)
    values = sum(int((~np.isnan(each.values[:, : len(data.schema.targets)])).sum()) for each in data.series)
    insists = request.lookback is not None or not request.pretrained
    is_needed = insists or data.schema.past or request.cell != "lstm" or (earlier and earlier.fitted)
    if is_needed or values > FEW_VALUES:
        try:
            prepared = fitting.prepare()
        except InputError as error:  # the rows are too few, or too scattered, for this horizon
            if insists and not earlier:
                raise
            run.progress.note(f"No model is fitted to these rows. {error}")
        else:
            if is_needed or not _misses_main_season(*prepared[:3]):
                return fitting.with_training(*prepared, weighing.prior_weight(values), device, run)
    return fitting.without_training()


def pretrained_only(data: Dataset, request: Request, model: Ensemble) -> Ensemble:
    """For series of another frequency than `model`'s: its pretrained network, with their own adjustments."""
    fitting = _Fitting(data, request, None)
    fitting.pretrained = model.pretrained or fitting.pretrained
    return fitting.without_training().model


def _misses_main_season(model: Ensemble, adjusted: Adjusted, splits: Splits) -> bool:
    """Whether the series close for a part of each week, and less than a week of rows can check a model."""
    panel, periods = adjusted.original, usable_periods(model.design.periods)
    is_brief = (splits.backtest - splits.validation).max() < max(periods, default=0)
    return is_brief and _closes_weekly(model.adjuster, panel, panel.lengths, periods)


def _closes_weekly(
    adjuster: Adjuster | None, panel: Panel, stops: np.ndarray, periods: tuple[int, ...]
) -> bool:
    """In the rows before `stops`, without their holidays."""
    rule = adjuster and adjuster.settings.outliers
    if not (adjuster and rule and rule.day and any(rule.unusual_runs) and (panel.actual == 0).any()):
        return False
    known = panel.with_targets(np.where(panel.before(stops), panel.actual, np.nan))
    return closes_weekly(adjuster(known, hindsight=True).base, stops, periods)


def _possible_periods(calendar: tuple[int, ...], found: tuple[int, ...]) -> tuple[int, ...]:
    """For the pretrained network, which can use a period of the calendar that has not come round twice."""
    return tuple(sorted({*calendar, *found})) if {*calendar} & {*found} else calendar or found


class _Fitting:
    def __init__(self, data: Dataset, request: Request, earlier: Ensemble | None) -> None:
        self.local_time = earlier.design.framing.local_time if earlier else follows_local_time(data.series)
        self.data = sources.on_clock(data, self.local_time)
        self.request, self.earlier = request, earlier
        self.earlier_fitted = earlier.fitted if earlier else None
        self.pretrained = None
        if request.pretrained:
            self.pretrained = (earlier and earlier.pretrained) or shipped_network()

    def prepare(self) -> tuple[Ensemble, Adjusted, Splits, Origins, Origins, Search]:
        """All that comes before training. It raises InputError if the rows do not suffice."""
        splits = Splits.of(self.data, self.request.horizon)
        panel = self._panel(splits.training)
        most = self.request.most_forecasts
        checking = held_out_origins(panel, splits.training, splits.validation, most // 2)
        testing = held_out_origins(panel, splits.validation, splits.backtest, most)
        model = self._model(panel, splits.validation)
        adjusted = model.adjust(panel)
        model.learn_limits(adjusted.base, splits.training)
        lookback = self.earlier_fitted.lookback if self.earlier_fitted else self.request.lookback
        return model, adjusted, splits, checking, testing, Search(adjusted.base, splits, lookback)

    def with_training(
        self,
        model: Ensemble,
        adjusted: Adjusted,
        splits: Splits,
        checking: Origins,
        testing: Origins,
        search: Search,
        prior: float,
        device: torch.device,
        run: Run,
    ) -> Fitted:
        request, panel, base = self.request, adjusted.original, adjusted.base
        training = Training(base, splits, checking, search, request.cell, device, run, self.earlier_fitted)
        model.fitted = training.model.eval()
        tuning = fine_tuning.plan(base, splits) if self.pretrained and request.fine_tune else None
        if tuning and not fine_tuning.fine_tune(model, base, splits, checking, tuning, side_run(run, 0.4)):
            tuning = None
        if self.earlier and self.earlier.pretrained and self.earlier_fitted:
            prior = min(prior, float(np.mean(self.earlier.design.mix.pretrained)))
        validation = Evidence.of(model, adjusted, checking, splits.validation, request.share)
        model.design = replace(model.design, mix=weighing.weigh(validation, prior, request.share))
        training.learn_rows(base, splits.validation)
        tested = Evidence.of(model, adjusted, testing, splits.backtest, request.share)
        scorer = Scorer(model, tested, self.data.schema, request.share, request.point, request.cell)
        tiles = tiling_origins(panel, splits.validation, request.most_forecasts // 4) or testing[:1]
        table = tables.backtest_table(
            panel, self.data.schema, tiles, model(adjusted, tiles, request.share, request.point)
        )

        # The scores are fixed, so the final model takes in every row.
        final = self._model(panel, panel.lengths)
        whole = final.adjust(panel).base
        training.finish(whole, 0.6 if tuning else 0.95)
        final.fitted, final.pretrained = training.model.eval(), model.pretrained
        final.design = replace(
            final.design,
            fitted=final.fitted.blueprint,
            fine_tuned=model.design.fine_tuned,
            asinh_scale=model.design.asinh_scale,
            jump_limits=model.design.jump_limits,
            shock_limits=model.design.shock_limits,
        )
        if tuning:
            fine_tuning.catch_up(final, whole, tuning, side_run(run, 0.9))
        both = validation + tested
        scores = self._settle(final, model, weighing.weigh(both, prior, request.share), both, scorer)
        scores = replace(scores, out_of_time=training.history.ended_by == "time")
        return Fitted(final, scores, training.history, table, scorer.views())

    def without_training(self) -> Fitted:
        """Nothing is trained on these rows, so any of them can be a backtest's."""
        request, schema = self.request, self.data.schema
        lengths = np.array([len(series.values) for series in self.data.series])
        panel = self._panel(lengths)
        begins, testing = brief_origins(panel, request.most_forecasts)
        final = self._model(panel, lengths)
        if not len(testing):
            return Fitted(
                final, Backtest.untested(request.cell, request.horizon, request.share), History(), None
            )
        model = self._model(panel, begins)
        adjusted = model.adjust(panel)
        model.learn_limits(adjusted.base, begins)
        final.design = replace(
            final.design, jump_limits=model.design.jump_limits, shock_limits=model.design.shock_limits
        )
        tested = Evidence.of(model, adjusted, testing, lengths, request.share)
        scorer = Scorer(model, tested, schema, request.share, request.point, request.cell)
        is_tile = (testing.row - begins[testing.series]) % request.horizon == 0
        table = tables.backtest_table(
            panel, schema, testing[is_tile], [each[is_tile] for each in scorer.made]
        )
        mix = weighing.weigh(tested, float(np.mean(model.design.mix.pretrained)), request.share)
        return Fitted(
            final, self._settle(final, model, mix, tested, scorer), History(), table, scorer.views()
        )

    def _settle(
        self, final: Ensemble, tried: Ensemble, mix: Mix, every: Evidence, scorer: Scorer
    ) -> Backtest:
        """Give the final model its mix. The scores record what is delivered in place of the one tried."""
        tested, scores = scorer.evidence, scorer.backtest()
        # A backtest that ran before the events could be seen says little about a model that knows them.
        later_events = bool(final.events and not tried.events)
        with_naive = mix if later_events else weighing.with_naive(tested, mix, final.design.periods)
        if any(with_naive.naive):
            mix = weighing.calibrate(every, with_naive, self.request.share)
        mix = ranks.broadcast(mix)
        final.design = replace(final.design, mix=mix)
        before, after = (tested.losses(tested.paths(each)[0]) for each in (tried.design.mix, mix))
        delivered = {}
        for number, (name, naive) in enumerate(zip(self.data.schema.targets, mix.naive, strict=True)):
            rows, own = tested.origins.target == number, scores.targets.get(name)
            if naive:
                delivered[name] = str(naive)
            elif own and own.against_naive.gain < 0 and after[rows].sum() < 0.8 * before[rows].sum():
                delivered[name] = f"giving the pretrained LSTM {mix.pretrained[number]:.0%} of the weight"
        return replace(scores, delivered=delivered, later_events=later_events)

    def _panel(self, stops: np.ndarray) -> Panel:
        if self.earlier and self.earlier_fitted:
            return Panel.of(self.data, self.earlier.design.framing)
        periods = find_periods(self.data, stops, self.request.periods)
        return Panel.of(self.data, Framing(self.request.horizon, periods, local_time=self.local_time))

    def _model(self, panel: Panel, stops: np.ndarray) -> Ensemble:
        """With the adjustments and bounds of the rows before `stops`, and the members that exist already."""
        schema, earlier, fitted = self.data.schema, self.earlier, self.earlier_fitted
        bounds = []
        for name, values in zip(schema.targets, panel.actual, strict=True):
            rows = panel.before(stops) & ~np.isnan(values)
            bounds.append(find_bounds(values[rows], panel.owner[rows], name, name in schema.percentages))
        periods = self.request.periods
        if periods is None:
            periods = _possible_periods(schema.frequency.periods, panel.framing.periods)
        if earlier and earlier.adjuster and earlier.adjuster.settings.span >= stops.max():
            # A shorter history would forget what the longer one showed.
            adjuster, bounds, periods = earlier.adjuster, list(earlier.design.bounds), earlier.design.periods
        else:
            own_effects = fitted and fitted.blueprint.recipe.view.effects
            totals = [each.total for each in bounds]
            adjuster = fit_adjuster(panel, stops, schema, usable_periods(periods), totals, not own_effects)
        weights = earlier.design.mix.pretrained if earlier and fitted and self.pretrained else None
        design = Design(
            panel.framing,
            Mix.of(list(weights or [float(self.pretrained is not None)] * panel.targets)),
            tuple(bounds),
            adjuster.settings,
            fitted.blueprint if fitted else None,
            ARCHITECTURE if self.pretrained else None,
            periods,
            fine_tuned=bool(earlier and earlier.design.fine_tuned),
            asinh_scale=earlier.design.asinh_scale if earlier else 0.0,
            jump_limits=(earlier and earlier.design.jump_limits) or (LEAST_JUMP,) * panel.targets,
            shock_limits=(earlier and earlier.design.shock_limits) or (LEAST_SHOCK,) * panel.targets,
            closes_weekly=_closes_weekly(adjuster, panel, stops, usable_periods(periods)),
        )
        return Ensemble(design, adjuster, fitted, self.pretrained)
