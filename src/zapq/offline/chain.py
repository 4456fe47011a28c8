"""How errors in each state's reward add up along a Markov chain: (I − βP)⁻¹, never formed."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from zapq.mdp.backup import Problem
from zapq.mdp.direct import Factoriser
from zapq.offline.sweeps import BLOCK, Sweeps

EXACT_STATES = 1_000
"""Up to this many states, variances are exact. Beyond, they come from `PROBES` random probes."""
PROBES = 400

_TRIAL_STEPS = 12
_MOST_STEPS = 2_000


class Chain:
    """Solves x = b + βPx for many b at once, where P is [S, S] and its rows sum to at most 1.

    A chain that mixes fast suits a Krylov method, and would fill a factorisation in. One that
    mixes slowly, like a ring or a grid, is the reverse. So a large chain is factorised only once
    iteration has failed on it, after as many steps as the factors would be worth.
    """

    def __init__(self, transitions: sparse.csr_array, discount: float) -> None:
        self.size, self._discount = transitions.shape[0], discount
        self._discounted = sparse.csr_array(discount * transitions)
        self._iterates = self.size > EXACT_STATES

    def solve(self, b: np.ndarray, *, transposed: bool = False) -> np.ndarray:
        """x for b, [S] or [S, k]."""
        if b.ndim == 2:
            return np.column_stack([self.solve(column, transposed=transposed) for column in b.T])
        return self._solve(np.array(b, float)[:, None], 1e-11, transposed)[:, 0]

    @property
    def relative_error(self) -> float:
        """A bound on the relative standard deviation of a standard error from `responses`."""
        return 0.0 if self.size <= EXACT_STATES else (2 * PROBES) ** -0.5

    def responses(self, deviation: np.ndarray, seed: int) -> Iterator[np.ndarray]:
        """Blocks X of [S, BLOCK] whose XXᵀ sum to the covariance of x, exactly or in expectation.

        `deviation` holds the [S] standard deviations of independent errors in b.
        """
        if self.size <= EXACT_STATES:
            for first in range(0, self.size, BLOCK):
                yield self._solve(deviation[:, None] * np.eye(self.size, BLOCK, -first), 0)
            return
        random = np.random.default_rng(seed)
        # Single precision is ample, unless the discount amplifies its rounding or squares overflow.
        single = self._discount <= 0.999 and 1e-8 < deviation.max() < 1e8
        size = (deviation / PROBES**0.5).astype(np.float32 if single else float)[:, None]
        for _ in range(PROBES // BLOCK):
            bits = np.unpackbits(
                random.integers(256, size=(self.size, BLOCK // 8), dtype=np.uint8), 1
            )
            yield self._solve(size * (2 * bits.view(np.int8) - 1), 1e-5)

    def _solve(self, b: np.ndarray, tolerance: float, transposed: bool = False) -> np.ndarray:
        if self._iterates:
            sweeps = Sweeps(self._discounted.T.tocsr()) if transposed else self._sweeps
            if (x := sweeps.solve(b, tolerance, self._steps_worth_trying)) is not None:
                return x
            self._iterates = False
        return np.ascontiguousarray(self._factors.solve(b, "T" if transposed else "N"))

    @cached_property
    def _sweeps(self) -> Sweeps:
        return Sweeps(self._discounted)

    @cached_property
    def _steps_worth_trying(self) -> int:
        # One factorisation serves every block.
        chain = Problem.of_chain(self._discounted)
        steps = Factoriser(chain).cost(chain) * BLOCK / PROBES
        return int(np.clip(steps, _TRIAL_STEPS, _MOST_STEPS))

    @cached_property
    def _factors(self) -> SuperLU:
        return splu(sparse.csc_array(sparse.eye_array(self.size) - self._discounted))
