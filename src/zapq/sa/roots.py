"""Stochastic approximation on your own problem: find θ with E f(θ, sample) = 0."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numba import float64, njit
from numba.extending import is_jitted
from numpy.typing import ArrayLike

from zapq.errors import TrainingError, UsageError
from zapq.sa.checks import rising_counts
from zapq.sa.compiled import kernel
from zapq.sa.gains import Gain, Zap, checked_gain
from zapq.sa.linalg import Sparse
from zapq.sa.updates import GainState, StepSize

Function = Callable[[np.ndarray, Any], Any]

# 2/(n + 2) forgets a bad start, which the paper's 1/n does not, for 4/3 of the least covariance.
FORGETFUL_ZAP = Zap(step=StepSize(2.0, 2.0))
DIVERGED = 1e100


class Recursion:
    """A gain and its θ, stepped one sample at a time by a loop of your own.

    A step raises `TrainingError` if the recursion diverges or meets a NaN.

    Attributes:
        theta: [d] where the next sample's f and Jacobian are to be taken. Updated in place.
        samples: how many have been taken.
    """

    def __init__(self, gain: Gain, start: ArrayLike) -> None:
        self.gain = checked_gain(gain)
        self.theta = np.array(start, dtype=np.float64, ndmin=1)
        if self.theta.ndim != 1 or not self.theta.size or not np.isfinite(self.theta).all():
            raise UsageError(f"The start must be a vector of finite numbers, not {start!r}.")
        self.state = gain.start(len(self.theta))
        self.samples = 0
        self._indices = np.arange(len(self.theta))
        self._one = np.ones(1)
        self._no_jacobian = np.zeros((0, 0))

    @property
    def estimate(self) -> np.ndarray:
        """[d] the root as estimated so far: θ, or what an averaging gain makes of it."""
        return self.gain.estimate(self.state, self.theta)

    def step(self, f: ArrayLike, jacobian: ArrayLike | None = None) -> None:
        """Take one sample: f is [d], and jacobian[i, j] = ∂fᵢ/∂θⱼ if the gain uses it."""
        d = len(self.theta)
        f = _shaped(f, (d,), "f")
        if getattr(self.gain, "per_visit", False):
            raise UsageError(
                "per_visit counts visits in a trace, which f alone does not show. Drop it, or use "
                "Recursion.step_rank_one."
            )
        if not self.state.uses_jacobian():
            jacobian = self._no_jacobian
        elif jacobian is None:
            raise UsageError(
                f"{type(self.gain).__name__} needs the Jacobian of f with each sample."
            )
        else:
            jacobian = _shaped(jacobian, (d, d), "The Jacobian")
        self._count(_step(self.state, self.theta, f, jacobian, self._indices, self._one))

    def step_rank_one(self, trace: ArrayLike, error: float, slope: ArrayLike) -> None:
        """Take one sample with f = error · trace and Jacobian trace slopeᵀ, in O(d²)."""
        left = Sparse(self._indices, _shaped(trace, self.theta.shape, "The trace"))
        right = Sparse(self._indices, _shaped(slope, self.theta.shape, "The slope"))
        self._count(_step_rank_one(self.state, self.theta, left, float(error), right))

    def _count(self, finite: bool) -> None:
        self.samples += 1
        if not finite:
            raise TrainingError(
                f"The recursion diverged at sample {self.samples:,}, or f was not finite there. "
                "Check f and its sign, and try smaller steps or a Zap gain."
            )


def find_root(
    f: Function,
    samples: Iterable[Any],
    start: ArrayLike,
    *,
    jacobian: Function | None = None,
    gain: Gain = FORGETFUL_ZAP,
    at: Iterable[int] | None = None,
) -> np.ndarray:
    """Estimate the θ at which f(θ, sample) has mean zero, in one pass over `samples`.

    Where `samples` is an array and the functions are compiled with `numba.njit` and return float
    arrays, the whole loop is compiled too, and releases the GIL.

    Args:
        f: (θ, sample) → [d].
        start: the first θ, a number or [d].
        jacobian: (θ, sample) → [d, d]. Gains that need it fall back on finite differences.
        gain: by default Zap with steps 2/(n + 2), which forgets a bad start.
        at: rising sample counts at which to record the estimate.

    Returns:
        The last estimate [d], or with `at` the recorded ones [len(at), d].
    """
    recursion = Recursion(gain, start)
    if not recursion.state.uses_jacobian():
        jacobian = None
    elif jacobian is None:
        jacobian = finite_differences(f)
    stream = iter(samples)
    theta, estimates = recursion.theta, []
    for stop in [None] if at is None else rising_counts(at):
        for sample in stream:
            recursion.step(f(theta, sample), jacobian(theta, sample) if jacobian else None)
            if (
                isinstance(samples, np.ndarray)
                and _compiles(f, dimensions=1)
                and (jacobian is None or _compiles(jacobian, dimensions=2))
            ):
                # The sample above has checked the shapes that the compiled loop takes on trust.
                _run_compiled(recursion, f, jacobian, samples[recursion.samples : stop])
                stream = iter(samples[recursion.samples :])
                break
            if recursion.samples == stop:
                break
        if recursion.samples < (stop or 1):
            raise UsageError(f"The samples ran out after {recursion.samples:,}.")
        estimates.append(recursion.estimate)
    return estimates[0] if at is None else np.array(estimates)


def finite_differences(f: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """The Jacobian of f in its first argument, by central differences."""

    def jacobian(theta: np.ndarray, *rest: Any) -> np.ndarray:
        widths = 1e-6 * np.maximum(np.abs(theta), 1.0)
        rises = [np.subtract(f(theta + h, *rest), f(theta - h, *rest)) for h in np.diag(widths)]
        return np.column_stack(rises) / (2 * widths)

    return jacobian


def _shaped(value: ArrayLike, shape: tuple[int, ...], name: str) -> np.ndarray:
    array = np.ascontiguousarray(value, dtype=np.float64)
    if array.shape == shape:
        return array
    if array.size == 1 == shape[0]:
        return array.reshape(shape)
    raise UsageError(f"{name} must be shaped {shape} to match θ, not {array.shape}.")


def _compiles(function: Any, dimensions: int) -> bool:
    """Whether a function, once called, has shown that it can run inside the compiled loop."""
    return is_jitted(function) and all(
        getattr(signature.return_type, "ndim", None) == dimensions
        and (dimensions == 1 or signature.return_type.dtype == float64)
        for signature in function.nopython_signatures
    )


def _run_compiled(
    recursion: Recursion, f: Function, jacobian: Function | None, samples: np.ndarray
) -> None:
    taken = _loop(recursion.state, recursion.theta, f, jacobian, samples)
    recursion.samples += taken
    if taken < len(samples):
        recursion._count(finite=False)


@kernel
def _step(
    gain: GainState,
    theta: np.ndarray,
    f: np.ndarray,
    jacobian: np.ndarray,
    indices: np.ndarray,
    one: np.ndarray,
) -> bool:
    for i in range(len(jacobian)):
        gain.observe(Sparse(indices[i : i + 1], one), Sparse(indices, jacobian[i]))
    gain.move(theta, Sparse(indices, f), 1.0)
    size = 0.0
    for i in range(len(theta)):
        size += abs(theta[i]) + abs(f[i])
    for value in jacobian.flat:
        size += abs(value)
    return size < DIVERGED


@kernel
def _step_rank_one(
    gain: GainState, theta: np.ndarray, trace: Sparse, error: float, slope: Sparse
) -> bool:
    gain.observe(trace, slope)
    gain.move(theta, trace, error)
    size = abs(error)
    for i in range(len(theta)):
        size += abs(theta[i]) + abs(trace.values[i]) + abs(slope.values[i])
    return size < DIVERGED


# Specialised on the user's functions, so it cannot be cached.
@njit(nogil=True)
def _loop(
    gain: GainState, theta: np.ndarray, f: Function, jacobian: Function | None, samples: np.ndarray
) -> int:
    indices, one, matrix = np.arange(len(theta)), np.ones(1), np.zeros((0, 0))
    for n in range(len(samples)):
        if jacobian is not None:
            matrix = np.ascontiguousarray(jacobian(theta, samples[n]))
        if not _step(gain, theta, f(theta, samples[n]), matrix, indices, one):
            return n
    return len(samples)
