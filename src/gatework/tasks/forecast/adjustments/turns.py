"""Keeps each turn of a stretch of dates apart from the level around it.

One December is busier than another, and a shutdown may be skipped. Such rows would pass for a change of
level, so the members see them as gaps. It is written in tensor operations that ONNX has. Shapes: C targets;
N rows, with all series end to end.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from gatework.tasks.forecast.pretrained.filters import carried

LEAST_EFFECT = 0.1  # a series with a smaller share has no part in the stretch
LEVEL_DAYS, LEAST_DAYS = 28, 4  # before a turn: that give its level, and without which its rows are needed
MARGIN_DAYS = 3  # by which a turn may come early; the members would carry those rows across the gap
PRIOR_DAYS = 3  # of a turn, that count as much as its usual size


def find_turns(
    effects: Tensor, values: Tensor, first: Tensor, relative: Tensor, rows_a_day: float
) -> tuple[Tensor, Tensor]:
    """Which rows to hide, and the effects as each turn has gone up to each row. Both are (C, N).

    Args:
        effects: (C, N), of the stretches.
        values: (C, N), without all other effects; NaN where missing.
        first: (C, N), the row of the first value of each row's series.
        relative: (C, 1), whether an effect is a share and not an amount.
        rows_a_day: Of the data.
    """
    rows = torch.arange(values.shape[1]).expand(values.shape[0], -1)
    inside = effects.abs() > LEAST_EFFECT * relative
    start = carried(torch.where(inside & (rows > 0), torch.nan, rows.double() + 1)).long()  # of a row's turn

    def totals(x: Tensor, counted: Tensor, begin: Tensor, stop: Tensor) -> tuple[Tensor, Tensor]:
        """How many known values are `counted` from `begin` up to `stop`, and the mean of `x` there."""
        known, begin = counted & ~values.isnan(), begin.maximum(first).minimum(stop)
        count, total = (
            sums.gather(1, stop) - sums.gather(1, begin)
            for sums in (pad(each.cumsum(1), (1, 0)) for each in (known.double(), torch.where(known, x, 0)))
        )
        return count, total / count.clamp_min(1)

    before, level = totals(values, ~inside, start - max(round(LEVEL_DAYS * rows_a_day), 4), start)
    hidden = inside & (before >= LEAST_DAYS * rows_a_day)
    excess = torch.where(relative, torch.where(level > 0, values / level - 1, effects), values - level)
    count, surprise = totals(excess - effects, hidden, start, rows + 1)
    later = (rows + round(MARGIN_DAYS * rows_a_day)).clamp_max(rows.shape[1] - 1)
    return hidden | hidden.gather(1, later), effects + surprise * count / (
        count + max(PRIOR_DAYS * rows_a_day, 1)
    )
