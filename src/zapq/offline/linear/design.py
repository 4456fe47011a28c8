"""Features of many states as a matrix, which is sparse if few are active at once."""

from typing import Any

import numpy as np
from scipy import sparse

from zapq.classic.features import DenseFeatures, Features

Matrix = Any
"""[B, size], as a NumPy array or as a SciPy CSR array with equally many entries in each row."""


def design(features: Features, states: np.ndarray, present: np.ndarray | None = None) -> Matrix:
    """ψ of each state, or zero where it is not `present`."""
    scale = 1.0 if present is None else present[:, None]
    if isinstance(features, DenseFeatures):
        return features(states) * scale
    indices, values = features.sparse(states)
    offsets = np.arange(len(states) + 1) * indices.shape[1]
    arrays = np.ravel(values * scale).astype(float), indices.ravel(), offsets
    return sparse.csr_array(arrays, shape=(len(states), features.size))


def entries_per_row(features: Features, state: np.ndarray) -> int:
    """The most numbers that any function here holds for one state."""
    psi = design(features, state[None])
    return max(psi.nnz**2, 1) if sparse.issparse(psi) else features.size


def outer_sum(one: Matrix, other: Matrix) -> np.ndarray:
    """[size, size]: the sum of the outer products of their rows."""
    total = one.T @ other
    return total.toarray() if sparse.issparse(total) else total


def quadratic(psi: Matrix, matrix: np.ndarray) -> np.ndarray:
    """[B]: ψᵀ `matrix` ψ for each row."""
    if not sparse.issparse(psi):
        return np.einsum("bi,bi->b", psi @ matrix, psi)
    shape = psi.shape[0], psi.nnz // max(psi.shape[0], 1)
    indices, values = psi.indices.reshape(shape), psi.data.reshape(shape)
    return np.einsum("bi,bij,bj->b", values, matrix[indices[:, :, None], indices[:, None]], values)
