"""What a forecaster has found in its data, and what it reads, in plain words."""

import numpy as np

from gatework.base.notes import Note
from gatework.base.wording import count, listing, option, quote
from gatework.data.schema import Schema
from gatework.data.series.clock import local_ticks
from gatework.data.series.reading import Dataset
from gatework.data.time.frequency import DAY
from gatework.data.time.holidays import is_holiday
from gatework.tasks.forecast.adjustments.adjuster import Adjuster
from gatework.tasks.forecast.data.seasons import least_switching
from gatework.tasks.forecast.model.ensemble import Ensemble, Point
from gatework.tasks.forecast.model.weighing import SPARSE

MOST_EVENTS = 6  # that are named
FEW_HOLIDAYS = 4  # with fewer, only a very large effect is found


def describe(model: Ensemble, data: Dataset, other_frequencies: bool) -> list[Note]:
    schema = data.schema
    lines = [] if model.adjuster is None else _adjustments(model.adjuster, schema)
    if schema.holidays and not schema.closed_on_holidays and all(e.rule != "holiday" for e in model.events):
        lines.append(_no_holidays(data, schema.holidays))
    bounded = [
        f"{quote(name)} {bounds}"
        for name, bounds in zip(schema.targets, model.design.bounds, strict=True)
        if str(bounds)
    ]
    if bounded:
        lines.append(f"{'; '.join(bounded[:4])}.")
    if model.design.framing.local_time:
        lines.append("The day's shape follows local time when the clocks change.")
    if other_frequencies:
        lines.append(
            f"Series that are not {schema.frequency} get the pretrained LSTM alone, and no backtest."
        )
    return [*map(Note, [*lines, _members(model, schema)])]


def sparse_advice(data: Dataset, periods: tuple[int, ...], point: Point) -> list[Note]:
    """The median of sales that are mostly zero adds up to far less than their total."""
    values = np.concatenate(
        [series.values[-1000:, : len(data.schema.targets)] for series in data.series[:1000]]
    )
    zeros = (values == 0).sum(0) / np.maximum((~np.isnan(values)).sum(0), 1)
    # The median knows of zeros that come in one stretch or with a season, as those of closed hours do.
    by_chance = least_switching(values.T, periods) > 0.5 * zeros * (1 - zeros)
    sparse = (zeros >= SPARSE) & by_chance & ~(values < 0).any(0)
    if point == "mean" or not sparse.any():
        return []
    names = listing(np.array(data.schema.targets, object)[sparse], 4)
    text = (
        f"{names} is 0 in {zeros[sparse].mean():.0%} of the steps. "
        "The forecast is a median, and so adds up to less than the expected total. "
        f"For a forecast that adds up, give {option('point', 'mean')}."
    )
    return [Note(text, "warning")]


def _adjustments(adjuster: Adjuster, schema: Schema) -> list[str]:
    settings = adjuster.settings
    lines = [
        f"{quote(schema.targets[target])} is 0 where {quote(schema.future[column])} is {value:g}."
        for target, column, value in settings.closures[:4]
    ]
    if settings.events:
        # Each event's greatest effect on a usual series: (targets, events).
        effects = np.median(adjuster.event_effects.numpy()[bool(settings.series) :], 0)
        step = schema.frequency.step if schema.frequency.unit == "day" else 1
        effects, named = effects * step ** np.array(adjuster.layers), []  # a stretch fills its steps
        for number in np.argsort(-np.abs(effects).max(0), kind="stable")[:MOST_EVENTS]:
            target = int(np.abs(effects[:, number]).argmax())
            effect, event = effects[target, number], settings.events[number]
            size = f"{effect:+.0%}" if settings.relative[target] else f"{effect:+.3g}"
            each = " a day" if event.rule == "holiday" and schema.frequency.unit == "month" else ""
            where = f" in {quote(schema.targets[target])}" if len(schema.targets) > 1 else ""
            week = "the step with " if step > 1 and event.rule != "dates" else ""
            named.append(f"{week}{event} ({size}{each}{where})")
        more = (
            f"; and {len(settings.events) - MOST_EVENTS} more" if len(settings.events) > MOST_EVENTS else ""
        )
        lines.append(f"Recurring events: {'; '.join(named)}{more}.")
    return lines


def _no_holidays(data: Dataset, code: str) -> str:
    longest = max(data.series, key=lambda series: len(series.times))
    first, last = (local_ticks(longest)[[0, -1]] // DAY).astype(np.int64)
    if (seen := is_holiday(code, np.arange(first, last + 1)).sum()) < FEW_HOLIDAYS:
        return (
            f"These rows hold {count(seen, 'holiday')} of {code}, which is too few to learn an effect from."
        )
    return f"The holidays of {code} show no clear effect in these rows."


def _members(model: Ensemble, schema: Schema) -> str:
    unused = " It does without the past covariates."
    if model.fitted is None:
        periods = " and ".join(map(str, model.design.periods))
        seasons = f", which looks for seasons of {periods} steps" if periods else ""
        return (
            f"The model is the pretrained LSTM{seasons}; nothing is trained.{unused if schema.past else ''}"
        )
    view, weights = model.fitted.blueprint.recipe.view, model.design.mix.pretrained
    parts = {
        f"looks back {view.lookback} steps": True,
        f"sees seasons of {' and '.join(map(str, view.seasons))} steps": view.seasons,
        "uses the calendar": view.cycles,
        "works on logarithms": any(view.asinh_scales),
        f"uses the past of {listing(schema.past, 4)}": view.past_scales,
        f"uses the future of {listing(schema.future, 4)}": schema.future,
    }
    text = f"The fitted model {'; '.join(part for part, applies in parts.items() if applies)}."
    if schema.past and not view.past_scales:
        text += unused
    if model.pretrained is None:
        return text
    share = " to ".join(dict.fromkeys(f"{weight:.0%}" for weight in (min(weights), max(weights))))
    tuned = ", which is fine-tuned," if model.design.fine_tuned else ""
    return f"{text} The pretrained LSTM{tuned} has {share} of the weight."
