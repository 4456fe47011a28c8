"""What a recursion will do, without running it: its asymptotic covariance and its mean path.

A is the mean Jacobian of f at the root and Σ_Δ the long-run covariance of f there. With steps
G f / n, n·Cov(θₙ) tends to the Σ that solves

    (GA + ½I) Σ + Σ (GA + ½I)ᵀ + G Σ_Δ Gᵀ = 0,

unless noise reaches an eigenvalue of GA whose real part is −½ or more. Then it is infinite.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from zapq.errors import TrainingError, UsageError
from zapq.sa.checks import square_matrix
from zapq.sa.roots import finite_differences

Field = Callable[[np.ndarray], np.ndarray]

_ROUNDING = 1e-10


@dataclass(frozen=True)
class Covariance:
    """The limit of n·Cov(θₙ).

    Attributes:
        matrix: Σ, all infinite where there is no finite limit.
        eigenvalue: the slowest eigenvalue of GA that noise reaches, which decides between the two.
    """

    matrix: np.ndarray
    eigenvalue: complex

    @property
    def finite(self) -> bool:
        """Whether the error falls as fast as 1/√n."""
        return bool(np.isfinite(self.matrix).all())

    @property
    def trace(self) -> float:
        """The limit of n times the mean squared error."""
        return float(np.trace(self.matrix))

    def __str__(self) -> str:
        if self.finite:
            return f"finite, with trace {self.trace:.5g}"
        value = self.eigenvalue if self.eigenvalue.imag else self.eigenvalue.real
        return f"infinite: GA has the eigenvalue {value:.4g}, whose real part is not below -1/2"


def asymptotic_covariance(
    jacobian: ArrayLike, noise: ArrayLike, gain: ArrayLike = 1.0
) -> Covariance:
    """The limit of n·Cov(θₙ) under steps G f / n.

    Args:
        jacobian: [d, d] A, the mean Jacobian of f at the root.
        noise: [d, d] Σ_Δ, the long-run covariance of f there.
        gain: a matrix G or a number g.
    """
    from scipy.linalg import solve_continuous_lyapunov

    a, noise = _jacobian_and_noise(jacobian, noise)
    g = square_matrix(gain, len(a), "The gain")
    drift, noise = g @ a, g @ noise @ g.T
    reached = _reached_subspace(drift, noise)
    if not reached.size:
        return Covariance(np.zeros_like(a), complex(-np.inf))
    drift, noise = reached.T @ drift @ reached, reached.T @ noise @ reached
    slowest = complex(max(np.linalg.eigvals(drift), key=lambda value: value.real))
    if slowest.real >= -0.5 - _ROUNDING:
        return Covariance(np.full_like(a, np.inf), slowest)
    sigma = solve_continuous_lyapunov(drift + 0.5 * np.eye(len(drift)), -noise)
    return Covariance(reached @ sigma @ reached.T, slowest)


def optimal_covariance(jacobian: ArrayLike, noise: ArrayLike) -> Covariance:
    """Σ* = A⁻¹ Σ_Δ A⁻ᵀ, the least Σ of any gain. G = −A⁻¹ attains it, and so does Zap."""
    a, noise = _jacobian_and_noise(jacobian, noise)
    try:
        inverse = np.linalg.inv(a)
    except np.linalg.LinAlgError:
        raise UsageError(
            "The Jacobian is singular, so the root is not unique. Drop dependent parameters."
        ) from None
    return Covariance(inverse @ noise @ inverse.T, complex(-1.0))


def least_gain(jacobian: ArrayLike) -> float:
    """The g above which steps g/n have finite covariance whatever the noise; inf if none has."""
    slowest = np.linalg.eigvals(np.atleast_2d(np.asarray(jacobian, float))).real.max()
    return float(-0.5 / slowest) if slowest < 0 else np.inf


def mean_flow(mean: Field, start: ArrayLike, times: ArrayLike) -> np.ndarray:
    """dx/dt = f̄(x), the path of scalar gains, as [len(times), d].

    `mean` is f̄. Time starts at 0 and is the sum of the step sizes: about log n for steps of 1/n.
    """
    from scipy.integrate import solve_ivp

    times = np.array(times, dtype=float, ndmin=1)
    rises = times.ndim == 1 and times.size and (np.diff(times) > 0).all()
    if not (rises and times[0] >= 0 and 0 < times[-1] < np.inf):
        raise UsageError("times must be finite numbers that start at 0 or more, and rise above 0.")
    start = np.array(start, dtype=float, ndmin=1)
    path = solve_ivp(
        lambda _, x: mean(x), (0, times[-1]), start, t_eval=times, rtol=1e-8, atol=1e-10
    )
    if not path.success:
        raise TrainingError(f"The flow cannot be followed to time {times[-1]:g}: {path.message}")
    return path.y.T


def newton_flow(
    mean: Field, start: ArrayLike, times: ArrayLike, *, jacobian: Field | None = None
) -> np.ndarray:
    """dx/dt = −∇f̄(x)⁻¹ f̄(x), the path of Zap, along which f̄ decays as e^−t.

    It is called as `mean_flow` is. Without `jacobian`, ∇f̄ comes from finite differences.
    """
    slope = jacobian or finite_differences(mean)
    return mean_flow(lambda x: -np.linalg.solve(slope(x), mean(x)), start, times)


def single_time_scale_flow(
    mean: Field,
    start: ArrayLike,
    times: ArrayLike,
    *,
    jacobian: Field | None = None,
    initial: ArrayLike = -1.0,
) -> np.ndarray:
    """dx/dt = −𝒜⁻¹ f̄(x) with d𝒜/dt = ∇f̄(x) − 𝒜 from `initial`: stochastic Newton-Raphson.

    It is called as `newton_flow` is.
    """
    slope = jacobian or finite_differences(mean)
    d = np.size(start)

    def joint(state: np.ndarray) -> np.ndarray:
        x, matrix = state[:d], state[d:].reshape(d, d)
        return np.append(-np.linalg.solve(matrix, mean(x)), slope(x) - matrix)

    both = np.append(start, square_matrix(initial, d, "The initial Jacobian"))
    return mean_flow(joint, both, times)[:, :d]


def _jacobian_and_noise(jacobian: ArrayLike, noise: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    d = len(np.atleast_2d(jacobian))
    return square_matrix(jacobian, d, "The Jacobian"), square_matrix(noise, d, "The noise")


def _reached_subspace(drift: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the least subspace that holds the noise and that the drift keeps."""
    sizes, directions = np.linalg.eigh(noise)
    sizes = np.abs(sizes)
    basis = new = directions[:, sizes > _ROUNDING**1.5 * sizes.max() * len(drift)]
    floor = _ROUNDING * np.sqrt(np.linalg.norm(drift, 1) * np.linalg.norm(drift, np.inf))
    while new.size and basis.shape[1] < len(drift):
        candidates = drift @ new
        # Projecting twice keeps the basis orthogonal to rounding.
        for _ in range(2):
            candidates -= basis @ (basis.T @ candidates)
        directions, sizes, _ = np.linalg.svd(candidates, full_matrices=False)
        new = directions[:, sizes > floor]
        basis = np.hstack([basis, new])
    return basis
