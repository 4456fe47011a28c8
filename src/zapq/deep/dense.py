"""A dense layer's arithmetic, by the quicker of the two libraries in PyTorch for it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_LEAST_WEIGHTS = 16_000
_LEAST_ROWS = 8
# PyTorch gives float32 products to MKL, which leaves AVX-512 unused on AMD's processors.
_PREFER_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def dense(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x [B, F] times weight [N, F] transposed, plus bias."""
    if (
        _PREFER_ONEDNN
        and weight.numel() >= _LEAST_WEIGHTS
        and not (torch.compiler.is_compiling() or torch.jit.is_tracing())
        and x.is_cpu
        and len(x) >= _LEAST_ROWS
        and not torch.is_autocast_enabled("cpu")
    ):
        return _ByOneDNN.apply(x.contiguous(), weight, bias.expand(len(weight)).contiguous())
    return functional.linear(x, weight, bias)


class _ByOneDNN(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        (x, weight), slope = context.saved_tensors, slope.contiguous()
        to_input = _product(slope, weight.T) if context.needs_input_grad[0] else None
        return to_input, _product(slope.T, x.T), slope.sum(0)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
