"""Optimisers on one flat vector of weights. Their state is tensors, so CUDA can capture them."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

ADAM_DECAYS = 0.9, 0.999
RMSPROP_DECAY = 0.95


def flatten(parameters: list[nn.Parameter]) -> Tensor:
    """Make the parameters views of one vector, so that a whole network moves in one operation."""
    flat = parameters[0].new_zeros(sum(parameter.numel() for parameter in parameters)).detach()
    for parameter, view in zip(parameters, views_like(parameters, flat), strict=True):
        parameter.data = view.copy_(parameter.data)
    return flat


def views_like(parameters: list[nn.Parameter], flat: Tensor) -> list[Tensor]:
    """Consecutive parts of `flat`, each with the shape and memory layout of a parameter."""
    offsets = accumulate((parameter.numel() for parameter in parameters), initial=0)
    return [
        flat.as_strided(parameter.shape, torch.empty_like(parameter).stride(), offset)
        for parameter, offset in zip(parameters, offsets, strict=False)
    ]


class Optimizer(nn.Module):
    learning_rate: Tensor
    mean: Tensor
    spread: Tensor
    count: Tensor

    def __init__(self, size: int, epsilon: float) -> None:
        super().__init__()
        self.epsilon = epsilon
        self.register_buffer("learning_rate", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("spread", torch.zeros(size))
        self.register_buffer("count", torch.zeros(()))

    def step(self, weights: Tensor, gradient: Tensor) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        """Zero what has decayed to nothing, before it is subnormal and slows some CPUs tenfold."""
        for moment in (self.mean, self.spread):
            moment.masked_fill_(moment.abs() < 1e-30, 0.0)


class Adam(Optimizer):
    """`torch.optim.Adam`'s fused kernel, without the second that importing the class costs."""

    def step(self, weights: Tensor, gradient: Tensor) -> None:
        self.count.add_(1)
        torch._fused_adam_(
            [weights],
            [gradient],
            [self.mean],
            [self.spread],
            [],
            [self.count],
            lr=self.learning_rate,
            beta1=ADAM_DECAYS[0],
            beta2=ADAM_DECAYS[1],
            weight_decay=0.0,
            eps=self.epsilon,
            amsgrad=False,
            maximize=False,
        )


class CentredRMSProp(Optimizer):
    """The DQN paper's, with ε inside the root, which no setting of PyTorch's matches."""

    def step(self, weights: Tensor, gradient: Tensor) -> None:
        rate, decay = self.learning_rate, RMSPROP_DECAY
        step, mean, variance = centred_step(
            gradient, self.mean, self.spread, rate, self.epsilon, decay, torch.sqrt
        )
        weights.sub_(step)
        self.mean.copy_(mean)
        self.spread.copy_(variance)


def centred_step(
    gradient: Any, mean: Any, variance: Any, rate: Any, epsilon: Any, decay: Any, sqrt: Any
) -> tuple[Any, Any, Any]:
    """The step, g / sqrt(v - m² + ε), and the new m and v - m², for tensors or single numbers.

    v - m² has its own recursion, which rounding cannot take below zero.
    """
    surprise = gradient - mean
    remainder = surprise * decay
    variance = variance * decay + (surprise - remainder) * remainder
    return rate * gradient / sqrt(variance + epsilon), gradient - remainder, variance


OPTIMIZERS = {"adam": Adam, "rmsprop": CentredRMSProp}
