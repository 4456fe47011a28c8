import pytest
import torch
from torch.testing import assert_close

from zapq.deep.dense import dense


@pytest.mark.parametrize("biases", [1, 300])
def test_a_large_layer_has_the_values_and_gradients_of_plain_arithmetic(biases):
    torch.manual_seed(0)
    given = [torch.randn(shape, requires_grad=True) for shape in [(9, 70), (300, 70), (biases,)]]
    x, weight, bias = given
    slope = torch.randn(9, 300)
    ours, plain = (
        (y, *torch.autograd.grad(y, given, slope)) for y in (dense(*given), x @ weight.T + bias)
    )
    assert_close(ours, plain, rtol=1e-4, atol=1e-4)
