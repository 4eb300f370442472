"""A forecaster: raw series in; the forecast and its interval out, in the data's units.

The batch's series are laid end to end like a `Panel`'s, and the forecaster's own code takes it from there.
Shapes: B series, T steps, C targets, H steps ahead; a forecast for each of C times B, target by target.
"""

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from gatework.data.series.reading import Dataset, Series
from gatework.data.time.frequency import DAY, SECOND
from gatework.tasks.export.graph import Graph, Port, Run, largest_gap, stacked
from gatework.tasks.export.steps import at, carried, finite, nearest_known, positions
from gatework.tasks.forecast.adjustments.adjuster import Adjuster
from gatework.tasks.forecast.adjustments.bounds import BOUNDS_LOOKBACK
from gatework.tasks.forecast.adjustments.closures import without_closures
from gatework.tasks.forecast.adjustments.events import exposure
from gatework.tasks.forecast.adjustments.outliers import OutlierRule, Residuals, find_outliers
from gatework.tasks.forecast.data.panel import Framing, Panel
from gatework.tasks.forecast.data.shocks import allowances
from gatework.tasks.forecast.data.sources import LEAST_VALUES
from gatework.tasks.forecast.data.windows import Batch, Columns, Places, View, compress
from gatework.tasks.forecast.forecaster import Forecaster
from gatework.tasks.forecast.model import intervals
from gatework.tasks.forecast.model.ensemble import Members, choose_point, combine
from gatework.tasks.forecast.model.fitted import FittedModel
from gatework.tasks.forecast.pretrained import context_length

_PATHS = ("forecast", "lower", "upper")
_FIRST_DAY, _DAYS = -25_567, 250 * 365  # from 1900; beyond these there are no events


def graph(model: Forecaster) -> Graph:
    return ForecastGraph(model)


class ForecastGraph(Graph):
    unit = "standard deviations of the series"

    def __init__(self, forecaster: Forecaster) -> None:
        super().__init__()
        self.model, self.schema = model, schema = forecaster.model_, forecaster.schema_
        self.framing = framing = model.design.framing
        self.share, self.point = intervals.as_share(forecaster.level), forecaster._point(None)
        self.view = view = (
            model.fitted.blueprint.recipe.view if model.fitted else View(32, (), (0.0,) * len(schema.targets))
        )
        if model.fitted:
            self.width = intervals.half_width(model.fitted.widths, self.share)
        if model.events:  # few kinds of day differ in their events, so each day is looked up by its kind
            counts = exposure(model.events, _FIRST_DAY + np.arange(_DAYS), schema.frequency)
            counts[[0, -1]] = 0
            kinds, kind_of_day = np.unique(counts, axis=0, return_inverse=True)
            self.exposures, self.kind_of_day = (
                torch.from_numpy(kinds).double(),
                torch.from_numpy(kind_of_day.ravel()).int(),
            )
        self.series = model.adjuster.settings.series if model.adjuster else ()
        self.cycles = torch.tensor(schema.frequency.cycles, dtype=torch.float64) / SECOND
        self.example_steps = 7 * max(framing.periods, default=1) + 3
        whole = ("batch", f"steps + {framing.horizon}")
        ports = {
            "values": (True, Port(np.float64, ("batch", "steps", len(schema.targets)))),
            "times": (view.cycles or model.events, Port(np.float64, whole)),
            "past": (view.past_scales, Port(np.float64, ("batch", "steps", len(schema.past)))),
            "future": (schema.future, Port(np.float64, (*whole, len(schema.future)))),
            "series": (self.series, Port(np.int64, ("batch",))),
        }
        self.inputs = {name: port for name, (used, port) in ports.items() if used}
        self.outputs = dict.fromkeys(
            _PATHS, Port(np.float64, ("batch", framing.horizon, len(schema.targets)))
        )
        self.description = {
            "targets": schema.targets,
            "past": schema.past if view.past_scales else (),
            "future": schema.future,
            "series": self.series,
            "missing": schema.missing,
            "frequency": str(schema.frequency),
            "local_time": framing.local_time,
            "horizon": framing.horizon,
            "lookback": model.lookback,
            "level": round(100 * self.share, 6),
            "point": self.point,
        }

    def forward(
        self,
        values: Tensor,
        times: Tensor | None = None,
        past: Tensor | None = None,
        future: Tensor | None = None,
        series: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        model, (batch, _, targets) = self.model, values.shape
        design, horizon, values = model.design, self.framing.horizon, finite(values)
        enough = (~values.isnan()).sum(1, keepdim=True) >= LEAST_VALUES
        if future is not None:
            enough = enough & ~finite(future[:, -1:]).isnan().any(2, keepdim=True)
            future = self._end_to_end(_both_ways(finite(future)))
        target = torch.arange(targets)[:, None].expand(-1, batch).flatten()
        base, filled = values, _filled(values, self.framing)
        last_values, effects = _last(filled, BOUNDS_LOOKBACK), None
        first = self._offsets(values) + (~values.isnan()).int().argmax(
            1
        )  # (B, C): the rows of the first values
        if model.adjuster and model.adjuster.has_effects:
            base, effects = self._without_effects(model.adjuster, values, first, times, future, series)
            filled = self._refilled(base, filled)
        if model.adjuster and (rule := model.adjuster.settings.outliers):
            base = self._without_outliers(rule, base, filled, first)
            filled = self._refilled(base, filled)

        pretrained = fitted = shocks = None
        if design.mix.uses_pretrained or self.point == "mean":
            is_last = positions(base) == base.shape[1] - 1
            recent = ~base.isnan() & (positions(base) >= base.shape[1] - context_length(design.periods))
            history = torch.where(is_last & ~recent.any(1, keepdim=True), filled, base)
            levelled = model.levelled(_by_target(history), target)
            pretrained = model.ask_pretrained(levelled, horizon, self.share)
        if model.fitted:
            fitted = self._fitted(model.fitted, filled, first, target, times, past, future)
        naive = {each: each(_last(filled, each.lookback), horizon) for each in design.mix.naive if each}
        if design.shock_limits:
            shocks = allowances(*model.shocks(_by_target(base), target), horizon, self.share)
        paths = combine(Members(pretrained, fitted, naive, shocks), design.mix, target)
        if effects:
            paths = paths * _by_target(effects[0][:, -horizon:]) + _by_target(effects[1][:, -horizon:])
        chosen = choose_point(model.constrain(target, last_values, paths), self.point)
        return tuple(
            torch.where(enough, path.unflatten(0, (targets, batch)).permute(1, 2, 0), torch.nan)
            for path in chosen
        )

    def _offsets(self, values: Tensor) -> Tensor:
        """(B, 1): the row at which each series begins."""
        return (values.shape[1] + self.framing.horizon) * torch.arange(values.shape[0])[:, None]

    def _end_to_end(self, x: Tensor, missing: int = 0) -> Tensor:
        """(rows, columns) from (B, steps, columns), with so many steps of NaN after each series."""
        return functional.pad(x, (0, 0, 0, missing), value=torch.nan).flatten(0, 1)

    def _by_series(self, x: Tensor, like: Tensor) -> Tensor:
        """(B, T + H, C) from (C, rows). It fails if an input had the wrong length."""
        return x.T.reshape(like.shape[0], like.shape[1] + self.framing.horizon, like.shape[2])

    def _first_rows(self, first: Tensor, like: Tensor) -> Tensor:
        """(C, rows) from (B, C)."""
        return first[:, None].expand(-1, like.shape[1] + self.framing.horizon, -1).flatten(0, 1).T

    def _without_effects(
        self,
        adjuster: Adjuster,
        values: Tensor,
        first: Tensor,
        times: Tensor | None,
        future: Tensor | None,
        series: Tensor | None,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The base (B, T, C); and the factor and the shift, each (B, T + H, C)."""
        actual = self._end_to_end(values, self.framing.horizon)
        zeros = torch.zeros_like(actual)
        events = torch.stack([zeros.T, zeros.T])
        if times is not None and self.model.events:
            days = ((times.nan_to_num() / (DAY / SECOND)).floor().long() - _FIRST_DAY).clamp(0, _DAYS - 1)
            own = adjuster.event_effects[:1]
            if series is not None:
                own = adjuster.event_effects[(series + 1) * (series >= 0) * (series < len(self.series))]
            counts, layers = self.exposures[self.kind_of_day[days].long()], torch.tensor(adjuster.layers)
            events = torch.stack([(counts @ (own * (layers == n)).mT).flatten(0, 1).T for n in (0, 1)])
        future = zeros if future is None else future
        found = adjuster.take_out(actual.T, self._first_rows(first, values), future, events, hindsight=True)
        base, factor, shift = (self._by_series(each, values) for each in found)
        return base[:, : -self.framing.horizon], (factor, shift)

    def _refilled(self, base: Tensor, before: Tensor) -> Tensor:
        """As `Panel.with_targets` fills."""
        filled = _both_ways(_filled(base, self.framing))
        return torch.where(before.isnan() | filled.isnan(), before, filled)

    def _without_outliers(self, rule: OutlierRule, base: Tensor, filled: Tensor, first: Tensor) -> Tensor:
        horizon, rows = self.framing.horizon, torch.arange(base.shape[1] + self.framing.horizon)
        firsts = self._first_rows(first, base)
        last = (self._offsets(base) + base.shape[1] - 1).expand(-1, rows.shape[0]).flatten()
        actual = self._end_to_end(base, horizon).T
        if rule.has_closures:
            actual = without_closures(actual, firsts, rule, last)
            filled = self._refilled(self._by_series(actual, base)[:, :-horizon], filled)
        residuals = Residuals(actual, self._end_to_end(filled, horizon).T, firsts, rule.periods)
        far = find_outliers(residuals, rule, last == residuals.rows[0])
        return self._by_series(torch.where(far, residuals.expected, actual), base)[:, :-horizon]

    def _fitted(
        self,
        model: FittedModel,
        filled: Tensor,
        first: Tensor,
        target: Tensor,
        times: Tensor | None,
        past: Tensor | None,
        future: Tensor | None,
    ) -> Tensor:
        """As `Members.fitted`."""
        (series, steps, targets), horizon, offsets = filled.shape, self.framing.horizon, self._offsets(filled)
        rows = series * (steps + horizon)

        def checked(x: Tensor | None) -> Tensor:
            """It fails if an input has the wrong length."""
            return torch.zeros(rows, 0) if x is None else x.reshape(rows, x.shape[1])

        calendar = None
        if times is not None and self.view.cycles:
            turns = times[..., None] / self.cycles
            angles = self._end_to_end(2 * math.pi * (turns - turns.floor()).float())
            calendar = torch.cat([angles.sin(), angles.cos()], 1)
        past = None if past is None else self._end_to_end(carried(finite(past)), horizon)
        past, future, calendar = map(checked, (past, future, calendar))
        values = self._end_to_end(filled, horizon).T
        columns = Columns(self.view, values, past, future, calendar, model.blueprint.shift_limits)
        padding = 0 if times is None else times.isnan().sum(1, keepdim=True)
        ahead = offsets + steps + torch.arange(horizon)
        places = Places(
            target, (offsets + padding).repeat(targets, 1), first.T.reshape(-1, 1), ahead.repeat(targets, 1)
        )
        batch, recipe = Batch(columns, places), model.linear.recipe
        linear = recipe.features(batch).unflatten(0, (targets, series)) @ model.linear.weight
        linear = batch.naive_forecasts[:, recipe.anchor] + linear.flatten(0, 1)
        median, scale, floor = model(batch, linear)
        return model.paths(batch, median, scale * self.width[target, None], linear, floor)

    def difference(self, run: Run, random: np.random.Generator) -> float:
        """On series with gaps and an outlier: longer than the look-back, as long, and shorter."""
        lookback, horizon = self.view.lookback, self.framing.horizon
        sizes = [max(size, LEAST_VALUES) for size in (2 * lookback + 45, lookback, lookback // 2)]
        names = [*self.series[-2:], "", "", ""]
        made, gaps = [self._made_up(name, size, random) for name, size in zip(names, sizes, strict=False)], []
        targets, known = len(self.schema.targets), len(self.schema.targets) + len(self.schema.past)
        for some in (made, made[:1]):
            panel = Panel.of(Dataset(some, self.schema, ()), self.framing)
            origins = panel.origins(panel.lengths, panel.lengths)
            expected = self.model(self.model.adjust(panel, hindsight=True), origins, self.share, self.point)
            columns = {
                "values": [one.values[:, :targets] for one in some],
                "past": [one.values[:, targets:known] for one in some],
                "future": [np.concatenate([one.values[:, known:], one.ahead]) for one in some],
                "times": np.split(panel.ticks / SECOND, panel.starts[1:]),
            }
            inputs = {
                name: stacked(columns[name], np.nan, left=True) for name in self.inputs if name in columns
            }
            if self.series and self.model.adjuster:
                inputs["series"] = self.model.adjuster.series_rows(panel.names) - 1
            found = run(**inputs)
            # Judged on the scale that the model works on, where a logarithm does not magnify rounding.
            scales = torch.tensor(self.view.asinh_scales, dtype=torch.float64)
            unit = np.nanstd(compress(torch.from_numpy(inputs["values"]), scales), 1)[:, None]
            for name in _PATHS:
                own = getattr(expected, name).reshape(len(some), targets, horizon).transpose(0, 2, 1)
                pair = (
                    compress(torch.from_numpy(each), scales).numpy() / unit for each in (found[name], own)
                )
                gaps.append(largest_gap(*pair))
        return max(gaps)

    def _made_up(self, name: str, steps: int, random: np.random.Generator) -> Series:
        schema, view, total = self.schema, self.view, steps + self.framing.horizon
        targets, known = len(schema.targets), len(schema.targets) + len(schema.past)
        noise = random.standard_normal((total, len(schema.columns)))
        values = 0.3 * noise + 0.03 * noise.cumsum(0)
        values += np.sin(2 * np.pi * np.arange(total) / min(self.framing.periods, default=16))[:, None]
        values[steps - 3, :targets] += 8 * (steps > 40)
        values[:, targets:known] *= view.past_scales or 1.0
        values[:, known:] *= view.future_scales or 1.0
        if self.model.adjuster and schema.future:
            low, high = self.model.adjuster.settings.limits
            values[:, known:] = random.uniform(low, high, values[:, known:].shape)
            for _, column, value in self.model.adjuster.settings.closures:
                values[total - 1 :: -9, known + column] = value
        scales, own = np.array(view.asinh_scales), values[:, :targets]
        if view.effects:  # the target's own movement is as large as the covariates' part in it
            part = np.abs(view.effects) @ view.future_scales
            own *= np.where((scales > 0) | (part == 0), 1, part)
            own += values[:, known:] @ np.transpose(view.effects)
        values[:, :targets] = np.where(scales > 0, scales * np.sinh(5 + own.clip(-20, 20)), own - own.min(0))
        inner = values[LEAST_VALUES : steps - 1]
        inner[random.random(inner.shape) < 0.05] = inner[len(inner) // 2 :][:5] = np.nan
        day = pd.Timestamp("2024-02-01", tz=schema.frequency.timezone) + pd.Timedelta(days=steps % 300)
        times = schema.frequency.after(0 if schema.frequency.unit == "step" else day, steps)
        series = Series(name, times, values[:steps], values[steps:, known:], schema.frequency)
        if self.model.adjuster:  # so that what is left without the effects has the size of the values
            effects = self.model.adjuster.without_effects(
                Panel.of(Dataset([series], schema, ()), self.framing)
            ).effects
            if effects:
                size = np.maximum(np.abs(effects[1]).max(1), 1)
                series.values[:, :targets] = (
                    series.values[:, :targets] * size * effects[0].T[:steps]
                ) + effects[1].T[:steps]
        return series


def _by_target(x: Tensor) -> Tensor:
    """(C * B, steps) from (B, steps, C)."""
    return x.permute(2, 0, 1).flatten(0, 1)


def _last(x: Tensor, size: int) -> Tensor:
    """The last steps of (B, T, C), as `Panel.windows` gives them."""
    steps = x.shape[1] + torch.arange(-size, 0)
    return _by_target(at(x, steps[:, None].expand(x.shape[0], -1, x.shape[2])))


def _filled(values: Tensor, framing: Framing) -> Tensor:
    """(B, T, targets), with gaps filled as a `Panel` fills them."""
    latest = nearest_known(~values.isnan())[0]
    last = at(values, latest)
    if not framing.periods:
        return last
    (series, steps, targets), period = values.shape, framing.periods[0]
    rounds = steps // period + 1
    padded = functional.pad(values, (0, 0, 0, period))
    by_round = padded.index_select(1, torch.arange(rounds * period)).view(series, rounds, period * targets)
    same_phase = carried(by_round).view(series, rounds * period, targets).index_select(1, torch.arange(steps))
    return torch.where(
        (positions(values) - latest <= framing.short_gap) | same_phase.isnan(), last, same_phase
    )


def _both_ways(x: Tensor) -> Tensor:
    """Each NaN takes the last value before it, or else the first one after it."""
    before, after = nearest_known(~x.isnan())
    return at(x, torch.where(before < 0, after, before))
