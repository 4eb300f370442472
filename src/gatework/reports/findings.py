"""What an inspection found, in plain words."""

from collections.abc import Sequence

import numpy as np

from gatework.base.wording import count, quote
from gatework.layers.anatomy import InspectedSequence, Units, steps_used

_MANY_DEAD, _MOSTLY_SATURATED = 0.25, 0.5
_FEWEST_STEPS = 20  # with fewer, any unit may happen to look still


def about_influence(sequences: Sequence[InspectedSequence]) -> list[str]:
    """Sentences on which steps the prediction depends on.

    Args:
        sequences: The examples. Those without an influence are left out.
    """
    scored = [sequence for sequence in sequences if sequence.influence is not None]
    if not scored:
        return []
    first, influence = scored[0], np.asarray(scored[0].influence)
    if not (used := steps_used(scored)):
        return ["No input step changes the prediction: no gradient reaches the input."]
    if first.predicts_at_end:
        steps = max(np.size(sequence.influence) for sequence in scored)  # type: ignore[arg-type]
        if used > 0.85 * steps:
            half = steps_used(scored, 0.5)
            return [f"This model uses nearly all of its {steps:,} steps; the last {half:,} count for half."]
        return [f"This model uses about the last {used:,} of its {steps:,} steps (95% of the influence)."]
    order = np.argsort(-influence, kind="stable")
    if first.tokens is not None:
        return _about_tokens(first.tokens, influence if first.attribution is None else first.attribution)
    half = int(np.searchsorted(influence[order].cumsum(), influence.sum() / 2)) + 1
    return [
        f"In the first example, half of the influence comes from {half:,} of {count(len(order), 'step')}, "
        f"and most from around step {order[0]:,}."
    ]


def _about_tokens(tokens: Sequence[str], evidence: np.ndarray) -> list[str]:
    """A token counts against the prediction only if it is a fifth as strong as the strongest."""
    order = [step for step in np.argsort(-evidence, kind="stable") if tokens[step].strip()]
    supporting = [quote(tokens[step].strip()) for step in order if evidence[step] > 0][:3]
    found = [f"the prediction rests most on {', '.join(supporting)}"] if supporting else []
    if order and evidence[order[-1]] < -0.2 * np.abs(evidence).max():
        found.append(f"{quote(tokens[order[-1]].strip())} speaks most against the prediction")
    return [f"In the first example, {'; '.join(found)}."] if found else []


def about_units(units: Units, sequences: Sequence[InspectedSequence]) -> list[str]:
    """Sentences on one layer's half-lives, dead units and saturation.

    Args:
        units: The layer's statistics.
        sequences: The examples that they were measured on.
    """
    stride, steps = sequences[0].stride, sum(len(sequence.x) for sequence in sequences)
    longest_input = max(len(sequence.x) for sequence in sequences) * stride
    typical, longest = (_steps(stride * f(units.half_life), longest_input) for f in (np.median, np.max))
    found = [f"The typical unit's memory halves in {typical}, and the longest in {longest}."]
    if steps >= _FEWEST_STEPS:
        dead, total = int(units.dead.sum()), units.dead.size
        advice = " A smaller layer may do as well." if dead >= _MANY_DEAD * total else ""
        words = f"{dead:,} of its {total:,} units {'is' if dead == 1 else 'are'} dead, with a fixed output."
        found.append(words + advice if dead else f"None of its {total:,} units is dead.")
    if units.saturated:
        name, share = max(units.saturated.items(), key=lambda item: item[1])
        if share >= _MOSTLY_SATURATED:
            found.append(
                f"The {name} gate is saturated {share:.0%} of the time, and learns little while it is."
            )
        elif share < 0.005:
            found.append("No gate is saturated.")
        else:
            found.append(
                f"No gate is mostly saturated. The {name} gate comes closest, at {share:.0%} of the time."
            )
    part = sequences[0].part
    return [f"{part}. {' '.join(found)}"] if part else found


def _steps(number: float, longest: int) -> str:
    if number > 10 * longest:
        return f"more than {10 * longest:,} steps"
    return "under a step" if number < 0.95 else count(round(number), "step")
