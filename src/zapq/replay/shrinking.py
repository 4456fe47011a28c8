"""Averaging large images down, once, so that neither replay nor network pays for their size."""

import math
from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

LARGEST_SIDE = 128


def shrunk_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """[C, H, W] as `shrink` leaves it."""
    channels, *sides = shape
    return channels, *(math.ceil(side / _factor(side)) for side in sides)


def shrink(images: Tensor) -> Tensor:
    """Float means over the smallest blocks that bring [B, C, H, W] within `LARGEST_SIDE`."""
    block = [_factor(int(side)) for side in images.shape[2:]]
    # ONNX runtimes disagree about a part block unless padding is said not to count.
    return functional.avg_pool2d(images.float(), block, ceil_mode=True, count_include_pad=False)


def _factor(side: int) -> int:
    return math.ceil(side / LARGEST_SIDE)
