"""The data behind an inspection page's heat maps: a byte for each value, within a fixed budget."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gatework.layers.anatomy import RANGES, InspectedSequence, Units, traced

MOST_STEPS, MOST_UNITS, MOST_CHANNELS, MOST_POINTS = 400, 256, 4, 2_000  # in one view
MOST_VIEWS, MOST_VALUES, MOST_CHARACTERS = 24, 3_000_000, 40


def examples(sequences: Sequence[InspectedSequence], units: Mapping[str, Units]) -> list[dict[str, Any]]:
    """Each example's title, and a view for each of its layers and directions, until the budget is spent.

    Args:
        sequences: In order of example.
        units: The statistics of each part, by which its units are sorted.
    """
    found: list[dict[str, Any]] = []
    spent = count = 0
    layers: set[str] = set()  # of the last example: a layer that comes again starts the next one
    for sequence in sequences:
        for view in _views(sequence, units[sequence.part]):
            spent += sum(len(each["units"]) for each in view["maps"]) * view["steps"]
            if found and (spent > MOST_VALUES or count == MOST_VIEWS):
                return found
            if not found or found[-1]["title"] != sequence.title or view["layer"] in layers:
                found.append({"title": sequence.title, "views": []})
                layers.clear()
            found[-1]["views"].append(view)
            layers.add(view["layer"])
            count += 1
    return found


def _views(sequence: InspectedSequence, units: Units) -> Iterator[dict[str, Any]]:
    trace, layer = traced(sequence), sequence.layer
    start = max(len(sequence.x) - MOST_STEPS, 0)
    shared = _inputs(sequence, start)
    for index, half_life in enumerate(units.half_life):
        number, reverse = divmod(index, 1 + layer.bidirectional)
        name = [sequence.part] if sequence.part else []
        if layer.num_layers > 1:
            name.append(f"layer {number + 1}")
        if layer.bidirectional:
            name.append("backwards" if reverse else "forwards")
        maps = [_map(quantity, values[index, start:], half_life) for quantity, values in trace.items()]
        yield shared | {"layer": " · ".join(name), "maps": maps}


def _map(name: str, values: np.ndarray, half_life: np.ndarray) -> dict[str, Any]:
    """`values` is (T, H). Units go from the shortest memory to the longest, thinned if there are many."""
    order = (
        np.argsort(half_life, kind="stable")
        if len(half_life) == values.shape[1]
        else np.arange(values.shape[1])
    )
    order = order[np.unique(np.linspace(0, len(order) - 1, MOST_UNITS).round().astype(int))]
    values = np.nan_to_num(values[:, order].T)
    low, high = RANGES.get(name, (np.inf, np.inf))
    full = high  # the size at which a colour is strongest
    if not low <= values.min() <= values.max() <= high:
        high = float(np.abs(values).max()) or 1.0
        low, full = -high, float(np.quantile(np.abs(values), 0.99)) or high
    levels = ((values - low) / (high - low)).clip(0, 1) * 254
    data = base64.b64encode(levels.round().astype(np.uint8).tobytes()).decode()
    return {"name": name, "low": low, "high": high, "full": full, "units": order.tolist(), "data": data}


def _inputs(sequence: InspectedSequence, start: int) -> dict[str, Any]:
    """The signal or text under recurrent steps from `start`. Positions count input steps."""
    first = sequence.first + start * sequence.stride
    shown = slice(first if start else 0, None)
    view: dict[str, Any] = {"first": first, "stride": sequence.stride, "steps": len(sequence.x) - start}
    view["cut"], view["signals"] = start > 0, []
    if sequence.tokens is not None:
        view["tokens"] = _labels(sequence.tokens[shown])
    if sequence.signal is not None:
        for channel, values in enumerate(sequence.signal.T[:MOST_CHANNELS]):
            name = sequence.channels[channel] if sequence.channels else f"Input {channel}"
            view["signals"].append({"name": name[:MOST_CHARACTERS]} | _series(values, shown))
    if sequence.influence is not None:
        view["influence"] = _series(sequence.influence / (sequence.influence.max() or 1), shown)
    if sequence.attribution is not None:
        view["attribution"] = _series(sequence.attribution / (np.abs(sequence.attribution).max() or 1), shown)
        view["prediction"] = sequence.prediction
    if sequence.attention is not None:
        view["attention"] = sequence.attention[shown, :MOST_STEPS].astype(float).round(2).tolist()
        view["source"] = _labels(sequence.source[:MOST_STEPS])
    return view


def _labels(tokens: Sequence[str]) -> list[str]:
    return [token[:MOST_CHARACTERS] for token in tokens]


def _series(values: np.ndarray, shown: slice) -> dict[str, Any]:
    spacing = -(-len(values[shown]) // MOST_POINTS) or 1
    points = [float(f"{value:.5g}") if np.isfinite(value) else None for value in values[shown][::spacing]]
    return {"x0": shown.start, "dx": spacing, "y": points}
