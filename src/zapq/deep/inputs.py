"""From the vector of an observation to what a torso takes: floats of a sensible size."""

import numpy as np
import torch
from torch import Tensor, nn

from zapq.envs import Observations
from zapq.errors import UsageError

MAX_ONE_HOT_INPUTS = 100_000
CLIP_DEVIATIONS = 10.0
LEAST_DEVIATION = 1e-5
"""As a share of the mean: what has never varied must not have its rounding error magnified."""


class Standardizer(nn.Module):
    """Subtracts the running mean of each element and divides by its deviation."""

    mean: Tensor
    variance: Tensor
    batches: Tensor
    shift: Tensor
    gain: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("batches", torch.zeros((), dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("gain", torch.ones(shape))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.shift).mul_(self.gain).clamp_(-CLIP_DEVIATIONS, CLIP_DEVIATIONS)

    def observe(self, x: Tensor) -> None:
        variance, mean = torch.var_mean(x.double(), dim=0, correction=0)
        self.batches += 1
        share = 1 / self.batches
        self.variance.lerp_(variance + (1 - share) * (mean - self.mean) ** 2, share)
        self.mean.lerp_(mean, share)
        self.shift.copy_(self.mean)
        deviation = self.deviation()
        self.gain.copy_(torch.where(deviation > 1e-30, 1 / deviation, 1.0))

    def deviation(self) -> Tensor:
        return self.variance.sqrt().maximum(LEAST_DEVIATION * self.mean.abs())


class VectorInput(nn.Module):
    """Numbers, standardised if asked, followed by a one-hot code for each category."""

    numbers: Tensor
    categories: Tensor
    offsets: Tensor

    def __init__(self, observations: Observations, standardize: bool) -> None:
        super().__init__()
        is_category = observations.is_category
        low = observations.low[is_category]
        counts = observations.high[is_category] - low + 1
        self.one_hot_size = observations.one_hot_size
        if self.one_hot_size > MAX_ONE_HOT_INPUTS:
            raise UsageError(
                f"The observation has {self.one_hot_size:,} categories, and a network takes "
                f"{MAX_ONE_HOT_INPUTS:,} at most. Use a table, or describe states by features."
            )
        self.number_size = int((~is_category).sum())
        self.shape = (self.number_size + self.one_hot_size,)
        for name, values in {
            "numbers": np.flatnonzero(~is_category),
            "categories": np.flatnonzero(is_category),
            "offsets": np.cumsum(counts) - counts - low,
        }.items():
            self.register_buffer(name, torch.from_numpy(values).long(), persistent=False)
        wanted = standardize and self.number_size
        self.standardizer = Standardizer((self.number_size,)) if wanted else None

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        numbers = self._numbers(x)
        if self.standardizer is not None:
            numbers = self.standardizer.forward(numbers)
        if not self.one_hot_size:
            return numbers.to(dtype)
        hot = x[:, self.categories].long() + self.offsets
        one_hot = x.new_zeros(x.shape[0], self.one_hot_size, dtype=dtype)
        rows = torch.arange(x.shape[0], device=x.device)[:, None]
        one_hot[rows, hot] = torch.ones_like(hot, dtype=dtype)
        return torch.cat([numbers.to(dtype), one_hot], dim=1) if self.number_size else one_hot

    def observe(self, x: Tensor) -> None:
        if self.standardizer is not None:
            self.standardizer.observe(self._numbers(x))

    def _numbers(self, x: Tensor) -> Tensor:
        return x[:, self.numbers] if self.one_hot_size else x
