"""The results of a backtest, and what they show in plain words."""

from dataclasses import dataclass
from typing import Any

import msgspec

from gatework.base.wording import count, listing

LEAST_GAIN = 0.01  # a smaller difference is not worth a claim, however steady it is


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
        if self.gain < -1:
            return f"{1 - self.gain:,.1f} times the error"
        return f"{abs(self.gain):.1%} {'less' if self.gain > 0 else 'more'} error"


@dataclass(frozen=True)
class TargetScores:
    """Methods are "model", "linear", "last_value", and "seasonal_naive" where there is a season."""

    methods: dict[str, Score]
    coverage: float  # the share of outcomes inside the band
    against_naive: Comparison


@dataclass(frozen=True)
class Backtest:
    """Rolling forecasts on rows that the model had not seen. `str` gives the findings."""

    cell: str
    horizon: int
    forecasts: int
    season: int | None  # the period of the seasonal baseline
    level: float
    coverage: float
    against_naive: Comparison  # against the better of the last value and the last season
    against_linear: Comparison  # what the recurrent network adds
    targets: dict[str, TargetScores]
    # Mean absolute error at each step ahead; in standard deviations if there are several targets or series.
    error_by_step: dict[str, list[float]]
    out_of_time: bool = False  # whether the time limit left the network untrained

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values."""
        return msgspec.to_builtins(self) | {"findings": self.findings}

    def label(self, method: str) -> str:
        names = {"model": f"Gatework {self.cell.upper()}", "linear": "Linear", "last_value": "Last value"}
        return names.get(method, f"Seasonal naive ({self.season})")

    def table(self) -> tuple[list[str], list[list[str]]]:
        """A header, and for each target the mean absolute errors and the band's coverage."""
        header = ["Target", *map(self.label, self.error_by_step), f"In {self.level:.0%} band"]
        rows = [
            [
                name,
                *(_figure(scores.methods[method].mae) for method in self.error_by_step),
                f"{scores.coverage:.0%}",
            ]
            for name, scores in self.targets.items()
        ]
        return header, rows

    @property
    def verdict(self) -> str:
        versus = self.against_naive
        rival = "the last value" if versus.baseline == "last_value" else f"the last {self.season} steps"
        if versus.better:
            weak = sum(not scores.against_naive.better for scores in self.targets.values())
            but = f", but not clearly for {weak} of the {len(self.targets)} targets" * bool(weak)
            return f"The model beats repeating {rival}, with {versus}{but}."
        if versus.worse:
            return f"The model is worse than repeating {rival}, with {versus}. Do not rely on it."
        if versus.steady is None and versus.gain >= LEAST_GAIN:
            return f"The model has {versus} than repeating {rival}, on too few rows to rule out chance."
        if abs(versus.gain) >= LEAST_GAIN:
            doubt = f"it has {versus}, but that may be chance"
            return f"The model is no better than repeating {rival}, as far as these rows show: {doubt}."
        return f"The model is no better than repeating {rival}: it has {versus}."

    @property
    def findings(self) -> list[str]:
        """The verdict, what the recurrent network adds, and how the band did."""
        lines = [self.verdict]
        weak = [name for name, scores in self.targets.items() if not scores.against_naive.better]
        if self.against_naive.better and weak:
            lines.append(f"It is not clearly better for {listing(weak)}.")
        versus, cell = self.against_linear, self.cell.upper()
        unclear = "may help" if versus.gain >= LEAST_GAIN else "adds nothing"
        effect = "helps" if versus.better else "does harm" if versus.worse else unclear
        if self.out_of_time and not versus.better:
            lines.append(f"Time ran out before the {cell} could learn. Raise --max-time / max_time=.")
        else:
            lines.append(f"The {cell} {effect}: against the linear path alone, it gives {versus}.")
        narrow = " It was too narrow here." * (self.coverage < self.level - 0.1)
        lines.append(
            f"The {self.level:.0%} band held {self.coverage:.0%} of the outcomes of "
            f"{count(self.forecasts, 'forecast')}.{narrow}"
        )
        if (steps := len(self.error_by_step["model"])) < self.horizon:
            lines.append(f"The rows were enough to check only {steps} of the {self.horizon} steps ahead.")
        return lines

    def __str__(self) -> str:
        return "\n".join(self.findings)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 999 < value < 1e12 else f"{value:#.4g}"
