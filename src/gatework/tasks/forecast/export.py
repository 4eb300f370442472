"""A forecaster: raw series in; the forecast and its band out, in the data's units.

The batch's series are laid end to end like a `Panel`'s, and the forecaster's own code takes it from there.
"""

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from gatework.data.series.reading import Dataset, Series
from gatework.data.time.dates import to_ticks
from gatework.data.time.frequency import SECOND
from gatework.tasks.export.graph import Graph, Port, Run, largest_gap, stacked
from gatework.tasks.export.steps import at, carried, finite, nearest_known, positions
from gatework.tasks.forecast.data.panel import Framing, Panel
from gatework.tasks.forecast.data.sources import LEAST_VALUES
from gatework.tasks.forecast.data.windows import Batch, Columns, Places, compress
from gatework.tasks.forecast.forecaster import Forecaster
from gatework.tasks.forecast.model import bands

_PATHS = ("forecast", "lower", "upper")


def graph(model: Forecaster) -> Graph:
    return ForecastGraph(model)


class ForecastGraph(Graph):
    unit = "standard deviations of the series"

    def __init__(self, forecaster: Forecaster) -> None:
        super().__init__()
        self.model, self.schema = model, schema = forecaster.model_, forecaster.schema_
        self.view, self.framing = view, framing = model.blueprint.recipe.view, model.blueprint.framing
        self.share = bands.as_share(forecaster.level)
        self.width = bands.half_width(model.widths, self.share)
        self.cycles = torch.tensor(schema.frequency.cycles, dtype=torch.float64) / SECOND
        self.example_steps = 7 * max(framing.periods, default=1) + 3
        whole = ("batch", f"steps + {framing.horizon}")
        ports = {
            "values": (True, ("batch", "steps", len(schema.targets))),
            "times": (view.cycles, whole),
            "past": (view.past_scales, ("batch", "steps", len(schema.past))),
            "future": (view.future_scales, (*whole, len(schema.future))),
        }
        self.inputs = {name: Port(np.float64, shape) for name, (used, shape) in ports.items() if used}
        self.outputs = dict.fromkeys(
            _PATHS, Port(np.float64, ("batch", framing.horizon, len(schema.targets)))
        )
        self.description = {
            "targets": schema.targets,
            "past": schema.past if view.past_scales else (),
            "future": schema.future,
            "missing": schema.missing,
            "frequency": str(schema.frequency),
            "horizon": framing.horizon,
            "lookback": view.lookback,
            "level": round(100 * self.share, 6),
        }

    def forward(
        self,
        values: Tensor,
        times: Tensor | None = None,
        past: Tensor | None = None,
        future: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        model, (series, steps, targets) = self.model, values.shape
        values, horizon = finite(values), self.framing.horizon
        known = ~values.isnan()
        enough = known.sum(1, keepdim=True) >= LEAST_VALUES
        if future is not None:
            enough = enough & ~finite(future[:, -1:]).isnan().any(2, keepdim=True)
        # One window for each target of each series, target by target.
        offset = (steps + horizon) * torch.arange(series)[:, None]
        padding = 0 if times is None else times.isnan().sum(1, keepdim=True)
        places = Places(
            torch.arange(targets)[:, None].expand(-1, series).flatten(),
            (offset + padding).repeat(targets, 1),
            (offset + known.int().argmax(1)).T.reshape(-1, 1),
            (offset + steps + torch.arange(horizon)).repeat(targets, 1),
        )
        batch, recipe = Batch(self._columns(values, times, past, future), places), model.linear.recipe
        linear = recipe.features(batch).unflatten(0, (targets, series)) @ model.linear.weight
        middle, spread, floor = model.band(batch, batch.drafts[:, recipe.anchor] + linear.flatten(0, 1))
        reach = spread * self.width[batch.target, None]
        paths = (batch.scaling.unscaled(p).maximum(floor) for p in (middle, middle - reach, middle + reach))
        return tuple(
            torch.where(enough, path.unflatten(0, (targets, series)).permute(1, 2, 0), torch.nan)
            for path in paths
        )

    def _columns(
        self, values: Tensor, times: Tensor | None, past: Tensor | None, future: Tensor | None
    ) -> Columns:
        horizon = self.framing.horizon
        rows = values.shape[0] * (values.shape[1] + horizon)

        def end_to_end(x: Tensor, missing: int = 0) -> Tensor:
            """It fails if an input has the wrong length."""
            return functional.pad(x, (0, 0, 0, missing)).reshape(rows, x.shape[2])

        filled, unused = end_to_end(_filled(values, self.framing), horizon).T, torch.zeros(rows, 0)
        past = unused if past is None else end_to_end(carried(finite(past)), horizon)
        future = unused if future is None else end_to_end(_both_ways(finite(future)))
        calendar = unused
        if times is not None:
            turns = times[..., None] / self.cycles
            angles = end_to_end(2 * math.pi * (turns - turns.floor()).float())
            calendar = torch.cat([angles.sin(), angles.cos()], 1)
        return Columns(self.view, filled, past, future, calendar)

    def difference(self, run: Run, random: np.random.Generator) -> float:
        """On series with gaps: longer than the look-back, as long, and shorter."""
        lookback, horizon = self.view.lookback, self.framing.horizon
        sizes = [max(size, LEAST_VALUES) for size in (2 * lookback + 5, lookback, lookback // 2)]
        made, gaps = [self._made_up(size, random) for size in sizes], []
        targets, known = len(self.schema.targets), len(self.schema.targets) + len(self.schema.past)
        for some in (made, made[:1]):
            panel = Panel.of(Dataset(some, self.schema, ()), self.framing)
            expected = self.model(panel, panel.origins(panel.lengths, panel.lengths), self.share)
            columns = {
                "values": [one.values[:, :targets] for one in some],
                "past": [one.values[:, targets:known] for one in some],
                "future": [np.concatenate([one.values[:, known:], one.ahead]) for one in some],
            }
            if "times" in self.inputs:
                columns["times"] = [to_ticks(s.times.append(s.future_times(horizon))) / SECOND for s in some]
            found = run(**{name: stacked(columns[name], np.nan, left=True) for name in self.inputs})
            # Judged on the scale that the model works on, where a logarithm does not magnify rounding.
            knees = torch.tensor(self.view.knees, dtype=torch.float64)
            unit = np.nanstd(compress(torch.from_numpy(stacked(columns["values"], np.nan)), knees), 1)[
                :, None
            ]
            for name in _PATHS:
                own = getattr(expected, name).reshape(len(some), targets, horizon).transpose(0, 2, 1)
                pair = (compress(torch.from_numpy(each), knees).numpy() / unit for each in (found[name], own))
                gaps.append(largest_gap(*pair))
        return max(gaps)

    def _made_up(self, steps: int, random: np.random.Generator) -> Series:
        schema, view, total = self.schema, self.view, steps + self.framing.horizon
        targets, known = len(schema.targets), len(schema.targets) + len(schema.past)
        noise = random.standard_normal((total, len(schema.columns)))
        values = 0.3 * noise + 0.03 * noise.cumsum(0)
        values += np.sin(2 * np.pi * np.arange(total) / min(view.seasons, default=16))[:, None]
        values[:, targets:] *= (view.past_scales or (1.0,) * len(schema.past)) + view.future_scales
        knees, own = np.array(view.knees), values[:, :targets]
        if view.effects:  # the target's own movement is as large as the covariates' part in it
            part = np.abs(view.effects) @ view.future_scales
            own *= np.where((knees > 0) | (part == 0), 1, part)
            own += values[:, known:] @ np.transpose(view.effects)
        values[:, :targets] = np.where(knees > 0, knees * np.sinh(5 + own.clip(-20, 20)), own - own.min(0))
        inner = values[LEAST_VALUES : steps - 1]
        inner[random.random(inner.shape) < 0.05] = inner[len(inner) // 2 :][:5] = np.nan
        day = pd.Timestamp("2024-02-01", tz=schema.frequency.timezone) + pd.Timedelta(days=steps % 300)
        times = schema.frequency.after(0 if schema.frequency.unit == "step" else day, steps)
        return Series("", times, values[:steps], values[steps:, known:], schema.frequency)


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
