"""The results of a backtest, and what they show in plain words."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from gatework.base.wording import count, listing

LEAST_GAIN = 0.01  # a smaller difference is not worth a claim, however steady it is
LARGE_GAIN = 0.25
OUT_OF_TIME = "Time ran out"


@dataclass(frozen=True)
class Score:
    mae: float
    rmse: float
    smape: float  # in per cent


@dataclass(frozen=True)
class Comparison:
    """The model against one baseline."""

    baseline: str
    gain: float  # the share of the baseline's error that the model removes; negative if it adds error
    steady: bool | None  # whether that is beyond chance; None if there are too few rows to tell

    @property
    def better(self) -> bool:
        return bool(self.steady) and self.gain >= LEAST_GAIN

    @property
    def worse(self) -> bool:
        return bool(self.steady) and self.gain <= -LEAST_GAIN

    def __str__(self) -> str:
        if abs(self.gain) < 0.0005:
            return "the same error"
        if self.gain < -99:  # the baseline is as good as exact, so the ratio only measures rounding
            return "over 100 times the error"
        if self.gain < -1:
            return f"{1 - self.gain:.1f} times the error"
        return f"{abs(self.gain):.1%} {'less' if self.gain > 0 else 'more'} error"


@dataclass(frozen=True)
class TargetScores:
    """Methods are "model" and "last_value", and where they apply, "linear" and "seasonal_naive"."""

    methods: dict[str, Score]
    coverage: float  # the share of outcomes inside the interval
    against_naive: Comparison
    parts: dict[str, Comparison] = field(default_factory=dict)  # as `Backtest.parts`


@dataclass(frozen=True)
class Backtest:
    """Rolling forecasts on rows that the model had not seen. `str` gives the findings.

    Attributes:
        forecasts: How many were scored; 0 if the rows were too few for a backtest.
        season: The period of the seasonal baseline.
        level: The share of outcomes that the interval should hold, and `coverage` the share that it did.
        against_naive: Against the better of the last value and the last season.
        against_linear: What the recurrent networks add to the linear path; None if no model was fitted.
        targets: The scores of each target.
        error_by_step: For each method, the mean absolute error at each step ahead; in standard deviations if
            there are several targets or series.
        parts: Against the model without a part: "pretrained", "fitted" (the linear path with the trained
            network), "trained" (that network alone) or "events". Only the parts that the model has are here.
        point: "median", which is judged by absolute errors, or "mean", which is judged by squared ones.
        delivered: For each target on which another forecast did much better, that forecast, in words.
        later_events: Whether the final model has recurring events, though the one that was scored had none.
        out_of_time: Whether the time limit cut the network's training short.
    """

    cell: str
    horizon: int
    forecasts: int
    season: int | None
    level: float
    coverage: float
    against_naive: Comparison
    against_linear: Comparison | None
    targets: dict[str, TargetScores]
    error_by_step: dict[str, list[float]]
    parts: dict[str, Comparison] = field(default_factory=dict)
    point: str = "median"
    delivered: dict[str, str] = field(default_factory=dict)
    later_events: bool = False
    out_of_time: bool = False

    @classmethod
    def untested(cls, cell: str, horizon: int, level: float) -> "Backtest":
        """Where the rows are too few."""
        return cls(cell, horizon, 0, None, level, 0.0, Comparison("last_value", 0.0, None), None, {}, {})

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values."""
        return msgspec.to_builtins(self) | {"findings": self.findings}

    def label(self, name: str) -> str:
        """The name of a method or a part, for people."""
        cell = self.cell.upper()
        names = {
            "model": f"Gatework {cell}",
            "linear": "Linear",
            "last_value": "Last value",
            "pretrained": "Pretrained LSTM",
            "fitted": "Model fitted to these rows",
            "trained": f"{cell} within the fitted model",
            "events": "Recurring events",
        }
        return names.get(name, f"Seasonal naive ({self.season})")

    @property
    def measure(self) -> str:
        """What `table` and the comparisons show."""
        return "Root mean squared error" if self.point == "mean" else "Mean absolute error"

    def table(self) -> tuple[list[str], list[list[str]]]:
        """A header, and for each target each method's `measure` and the interval's coverage."""
        header = ["Target", *map(self.label, self.error_by_step), f"In {self.level:.0%} interval"]
        rows = []
        for name, scores in self.targets.items():
            methods = [scores.methods[method] for method in self.error_by_step]
            errors = [_figure(each.rmse if self.point == "mean" else each.mae) for each in methods]
            rows.append([name, *errors, f"{scores.coverage:.0%}"])
        return header, rows

    def parts_table(self, target: str | None = None) -> tuple[list[str], list[list[str]]]:
        """A header, and a row on what each part adds: for one target, or for all."""
        parts = self.parts if target is None else self.targets[target].parts
        beyond_chance = {True: "Yes", False: "No", None: "Too few rows to tell"}
        rows = [
            [self.label(name), str(each).capitalize(), beyond_chance[each.steady]]
            for name, each in parts.items()
        ]
        return ["Part", "With it, the forecast has", "Beyond chance"], rows

    @property
    def verdict(self) -> str:
        if not self.forecasts:
            return (
                "There are too few rows for a backtest, so the forecast and its interval are untested here."
            )
        versus = self.against_naive
        rival = "the last value" if versus.baseline == "last_value" else f"the last {self.season} steps"
        if self.delivered:
            some = f" for {listing(self.delivered, 4)}" if len(self.targets) > 1 else ""
            naive = " or ".join(dict.fromkeys(self.delivered.values()))
            standing = f"Against repeating {rival}, the model has {versus}."
            better = f"{naive[0].upper()}{naive[1:]} did much better{some}"
            if versus.gain > -LEAST_GAIN:  # it was not that baseline which won
                return f"{better} than the model in the backtest, so that forecast is delivered."
            return f"{standing} {better}, so that forecast is delivered."
        if versus.better:
            weak = sum(not scores.against_naive.better for scores in self.targets.values())
            but = f", but not clearly for {weak} of the {len(self.targets)} targets" if weak else ""
            return f"The model beats repeating {rival}, with {versus}{but}."
        if versus.worse:
            advice = " Do not rely on it." if versus.gain < -LARGE_GAIN else ""
            return f"The model is worse than repeating {rival}, with {versus}.{advice}"
        if versus.gain >= (LEAST_GAIN if versus.steady is None else LARGE_GAIN):
            return f"The model has {versus} than repeating {rival}, on too few rows to rule out chance."
        if versus.gain < -LARGE_GAIN:
            kept = "these rows are too few to settle it, so the model is kept"
            return f"Repeating {rival} did better: against it, the model has {versus}. But {kept}."
        if abs(versus.gain) >= LEAST_GAIN:
            caveat = f"it has {versus}, but that may be chance"
            return f"The model is no better than repeating {rival}, as far as these rows show: {caveat}."
        return f"The model is no better than repeating {rival}: it has {versus}."

    @property
    def findings(self) -> list[str]:
        """The verdict, what the recurrent networks and the events add, and how the interval did."""
        lines = [self.verdict]
        if not self.forecasts:
            return lines
        weak = [name for name, scores in self.targets.items() if not scores.against_naive.better]
        if self.against_naive.better and weak:
            lines.append(f"It is not clearly better for {listing(weak)}.")
            if worse := [name for name in weak if self.targets[name].against_naive.gain <= -LEAST_GAIN]:
                lines.append(f"For {listing(worse)}, the naive forecast has less error.")
        cell = self.cell.upper()
        if self.out_of_time and not ("trained" in self.parts and self.parts["trained"].better):
            lines.append(f"{OUT_OF_TIME} before the {cell} could learn. Raise --max-time / max_time=.")
        elif versus := self.against_linear:
            unclear = "may help" if versus.gain >= LEAST_GAIN else "adds nothing"
            effect = "helps" if versus.better else "does harm" if versus.worse else unclear
            both = "pretrained" in self.parts and cell != "LSTM"
            subject = f"Using the {cell} and the pretrained LSTM" if both else f"The {cell}"
            lines.append(f"{subject} {effect}: against the linear path alone, it gives {versus}.")
        if self.later_events:
            lines.append("The forecast has recurring events that the backtest could not yet know.")
        if "events" in self.parts and abs(self.parts["events"].gain) >= LEAST_GAIN:
            lines.append(f"Recurring events give {self.parts['events']}.")
        narrow = " It was too narrow here." if self.coverage < self.level - 0.1 else ""
        lines.append(
            f"The {self.level:.0%} interval held {self.coverage:.0%} of the outcomes of "
            f"{count(self.forecasts, 'forecast')}.{narrow}"
        )
        if (steps := len(self.error_by_step["model"])) < self.horizon:
            lines.append(f"The rows were enough to check only {steps} of the {self.horizon} steps ahead.")
        return lines

    def __str__(self) -> str:
        return "\n".join(self.findings)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 999 < value < 1e12 else f"{value:#.4g}"
