"""The layers of a head: one stream or a dueling pair, plain or noisy."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from zapq.deep.dense import dense


class Linear(nn.Module):
    """A dense layer, with factorised noise (Fortunato et al., 2018) if `noise` is above 0.

    The noise is drawn afresh for each pass and shared by the batch. Evaluation uses none.
    """

    def __init__(self, inputs: int, outputs: int, noise: float, shared_bias: bool = False) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)
        self.weight = nn.Parameter(torch.empty(outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(1 if shared_bias else outputs).uniform_(-bound, bound))
        self.noisy = noise > 0
        if self.noisy:
            self.weight_noise = nn.Parameter(torch.full((outputs, inputs), noise * bound))
            self.bias_noise = nn.Parameter(torch.full((outputs,), noise * bound))

    def forward(self, x: Tensor) -> Tensor:
        mean = dense(x, self.weight, self.bias)
        if not (self.noisy and self.training):
            return mean
        spread = dense(x * _factor_noise(x), self.weight_noise, self.bias_noise)
        return mean + spread * _factor_noise(spread)


def in_float32(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """For output layers: the gaps between actions are too fine for bfloat16."""
    if not torch.is_autocast_enabled(x.device.type):
        return layer(x)
    with torch.autocast(x.device.type, enabled=False):
        return layer(x.float())


def _factor_noise(like: Tensor) -> Tensor:
    noise = torch.randn(like.shape[-1], dtype=like.dtype, device=like.device)
    return noise.sign() * noise.abs().sqrt()


@dataclass(frozen=True)
class StreamShape:
    features: int
    actions: int
    hidden: int = 0
    aggregation: str | None = None
    """How a dueling pair is joined: mean, max or sum. None for a single stream."""
    noise: float = 0.0
    shared_bias: bool = False


class Stream(nn.Module):
    def __init__(self, shape: StreamShape, outputs: int) -> None:
        super().__init__()
        self.hidden = Linear(shape.features, shape.hidden, shape.noise) if shape.hidden else None
        self.output = Linear(
            shape.hidden or shape.features, outputs, shape.noise, shape.shared_bias
        )

    def forward(self, x: Tensor) -> Tensor:
        if self.hidden is not None:
            x = self.hidden.forward(x).relu_()
        return in_float32(self.output.forward, x)


class Streams(nn.Module):
    """[B, F] to [B, A], or to [B, A, atoms]. Dueling is from Wang et al. (2016)."""

    def __init__(self, shape: StreamShape, atoms: int | None = None) -> None:
        super().__init__()
        self.atoms = atoms
        self.aggregation = shape.aggregation
        self.advantage = Stream(shape, shape.actions * (atoms or 1))
        self.value = Stream(shape, atoms or 1) if shape.aggregation else None

    def forward(self, features: Tensor) -> Tensor:
        advantages = self.advantages(features)
        if self.value is None:
            return advantages
        value = self._by_action(self.value.forward(features))
        if self.aggregation == "mean":
            value = value - advantages.mean(dim=1, keepdim=True)
        elif self.aggregation == "max":
            value = value - advantages.amax(dim=1, keepdim=True)
        return value + advantages

    def advantages(self, features: Tensor) -> Tensor:
        """The advantage stream alone, which ranks the actions as the whole does."""
        return self._by_action(self.advantage.forward(features))

    def rescale(self, factor: float) -> None:
        for stream in filter(None, (self.advantage, self.value)):
            for parameter in stream.output.parameters():
                parameter.data.mul_(factor)

    def _by_action(self, outputs: Tensor) -> Tensor:
        return outputs.unflatten(1, (-1, self.atoms)) if self.atoms else outputs
