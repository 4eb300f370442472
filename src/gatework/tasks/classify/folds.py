"""Dividing examples for validation."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

ALWAYS_TRAINED_ON = -1


def assign_folds(items: Iterable[np.ndarray], labels: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """The fold (items,) of each, whatever their order.

    Each fold gets its share of every class. Copies of an item share a fold, so that none is validated
    on what was trained on. A class that would fall into a single fold is never held out.
    """
    group = pd.factorize(np.array([item.tobytes() for item in items], object))[0]
    label_of_group = np.zeros(group.max() + 1, np.int64)
    label_of_group[group] = labels
    shuffled = np.random.default_rng(seed).permutation(len(label_of_group))
    dealt = shuffled[np.argsort(label_of_group[shuffled], kind="stable")]
    fold = (np.argsort(dealt) % folds)[group]
    confined = pd.Series(fold).groupby(labels).transform("nunique").to_numpy() == 1
    return np.where(np.isin(group, group[confined]), ALWAYS_TRAINED_ON, fold)
