"""Tables whose series differ in their frequency."""

import numpy as np
import pandas as pd

from gatework.data.schema import Schema
from gatework.data.series.grid import Rows


def split_by_frequency(rows: Rows, like: Schema | None) -> list[Rows]:
    """The rows of the series with the main frequency, and then those of each other frequency.

    Only a regular series has a frequency of its own; one with scattered gaps belongs with the rest.
    The first part is empty if no series is like those of the earlier file.
    """
    if not rows.stamps.dated or (len(rows.names) == 1 and not (like and like.mixed_frequencies)):
        return [rows]
    order = np.lexsort((rows.stamps.wall, rows.series))
    gaps, owner = np.diff(rows.stamps.wall[order]), rows.series[order]
    inside = (np.diff(owner) == 0) & (gaps > 0)
    gaps, owner = gaps[inside], owner[1:][inside]
    if not len(gaps):
        return [rows]
    usual = pd.Series(gaps).groupby(owner).quantile(0.5, interpolation="lower")
    spacing = usual.reindex(range(len(rows.names))).to_numpy()
    main = like.frequency.length if like else np.quantile(spacing[owner], 0.5, method="lower")
    counts = np.bincount(owner, minlength=len(spacing))
    alike = np.bincount(owner, np.abs(gaps / spacing[owner] - 1) < 0.12, len(spacing))
    octaves = np.nan_to_num(np.log2(spacing / main))
    regular = np.where(
        counts >= 6, alike >= 0.7 * counts, (alike == counts) & (counts > 1) & (abs(octaves) > 2)
    )
    group = np.where(regular & (np.abs(octaves) > 0.6), np.round(2 * octaves), 0)
    if not group.any() or (group.all() and not (like and like.mixed_frequencies)):
        return [rows]
    return [rows.take(group[rows.series] == label) for label in dict.fromkeys([0, *group.tolist()])]
