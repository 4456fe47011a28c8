import numpy as np
import pytest
import torch
from torch.testing import assert_close

from zapq.deep import kernels
from zapq.deep.optimizers import OPTIMIZERS

GRADIENTS = torch.randn(50, 7, generator=torch.Generator().manual_seed(0)) * 0.1 + 0.05


def by_tensors(name, epsilon):
    weights, optimizer = torch.zeros(7), OPTIMIZERS[name](7, epsilon)
    optimizer.learning_rate.fill_(0.01)
    for gradient in GRADIENTS:
        optimizer.step(weights, gradient.clone())
    return weights


def by_kernel(name, epsilon):
    state, rounded = torch.zeros(3, 7), torch.zeros(7, dtype=torch.bfloat16)
    weights, mean, spread = state.numpy()
    for count, gradient in enumerate(GRADIENTS.numpy(), 1):
        arrays = weights, kernels.memory_of(rounded), mean, spread, 2 * gradient
        getattr(kernels, name)(*arrays, *np.float32([0.5, 0.01, epsilon]), float(count))
    assert torch.equal(rounded, state[0].bfloat16())
    return state[0]


@pytest.mark.parametrize("descend", [by_tensors, by_kernel])
def test_adam_is_pytorchs(descend):
    weights = torch.zeros(7)
    reference = torch.optim.Adam([weights], lr=0.01, eps=1e-3)
    for weights.grad in GRADIENTS:
        reference.step()
    assert_close(descend("adam", 1e-3), weights)


@pytest.mark.parametrize("descend", [by_tensors, by_kernel])
def test_rmsprop_is_centred_with_epsilon_inside_the_root(descend):
    weights = mean = square = torch.zeros(7)
    for gradient in GRADIENTS:
        mean, square = 0.95 * mean + 0.05 * gradient, 0.95 * square + 0.05 * gradient**2
        weights = weights - 0.01 * gradient / (square - mean**2 + 0.01).sqrt()
    assert_close(descend("rmsprop", 0.01), weights)
