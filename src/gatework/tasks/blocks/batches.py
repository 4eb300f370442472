"""Batches of sequences of unequal length, with little padding."""

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]


def group_by_size(order: Rows, sizes: NDArray[np.number], budget: float) -> list[Rows]:
    """Cut `order` into runs whose rows, each padded to the largest of their `sizes`, stay within `budget`."""
    cuts, largest = [0], 0
    for position, size in enumerate(sizes[order].tolist()):
        largest = max(largest, size)
        if largest * (position + 1 - cuts[-1]) > budget and position > cuts[-1]:
            cuts.append(position)
            largest = size
    return np.split(order, cuts[1:]) if len(order) else []
