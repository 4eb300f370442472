"""Embeddings start from the SVD of the PPMI of co-occurrences in the training texts."""

import numpy as np
from scipy import sparse

from gatework.tasks.classify.sequences import Sequences

STD = 0.2  # of an embedding's entries
_NEIGHBOURS = 4  # to each side
_MOST_TOKENS = 1_000_000  # that are counted


def initial_embedding(texts: Sequences, tokens: int, width: int) -> np.ndarray:
    """(tokens, up to width): singular vectors of positive pointwise mutual information, without labels."""
    from sklearn.utils.extmath import randomized_svd

    starts = np.arange(0, len(texts.values), len(texts.values) // _MOST_TOKENS + 1)
    counts = sparse.csr_array((tokens, tokens), dtype=np.float32)
    for distance in range(1, _NEIGHBOURS + 1):
        left = starts[starts + distance < len(texts.values)]
        pairs = texts.values[left], texts.values[left + distance]
        counts += sparse.csr_array((np.full(len(left), 1 / distance, np.float32), pairs), counts.shape)
    both = (counts + counts.T).tocoo()
    totals = both.sum(1) + 1e-9
    chance = totals**0.75 / (totals**0.75).sum()
    both.data = np.log(both.data / totals[both.row] / chance[both.col]).clip(0).astype(np.float32)
    vectors, sizes, _ = randomized_svd(both.tocsr(), min(width, tokens), n_iter=2, random_state=0)
    vectors *= np.sqrt(sizes)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
    vectors -= vectors.mean(0)
    return vectors * (STD / (vectors.std() + 1e-9))
