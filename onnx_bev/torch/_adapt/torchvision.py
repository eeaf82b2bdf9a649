"""The few functions of torchvision that camera networks call.

Its builds rarely match a CPU's PyTorch, and its `rotate` takes the angle as a Python number, which
a trace would keep.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onnx_bev.torch._functions.scatter import with_zeros_in_front


def rotate(image: Tensor, angle: Any, *, center: Sequence[float]) -> Tensor:
    """Turn `[C, H, W]` anticlockwise by degrees, taking the nearest pixel, and zeros from outside.

    `center` is measured from the image's top left corner, so a pixel's middle is at a half.
    """
    channels, height, width = map(int, image.shape)
    radians = (torch.as_tensor(angle, dtype=torch.float64) * (torch.pi / 180)).float()
    cos, sin = radians.cos(), radians.sin()
    x = torch.arange(width) + 0.5 - center[0]
    y = torch.arange(height)[:, None] + 0.5 - center[1]
    column = (cos * x - sin * y + (center[0] - 0.5)).round().long()
    row = (sin * x + cos * y + (center[1] - 0.5)).round().long()
    is_inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    pixels = with_zeros_in_front(image.reshape(channels, -1).T)
    return pixels[(row * width + column + 1) * is_inside].permute(2, 0, 1)


def _compose(steps: Sequence[Callable[[Any], Any]]) -> Callable[[Any], Any]:
    return lambda image: functools.reduce(lambda value, step: step(value), steps, image)


def _to_tensor(image: Any) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255


def _normalize(mean: Sequence[float], std: Sequence[float]) -> Callable[[Tensor], Tensor]:
    means, deviations = (torch.tensor(values)[:, None, None] for values in (mean, std))
    return lambda image: (image - means) / deviations


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "torchvision.transforms.Compose": _compose,
    "torchvision.transforms.Normalize": _normalize,
    "torchvision.transforms.ToTensor": lambda: _to_tensor,
    "torchvision.transforms.functional.rotate": rotate,
}
"""What a checkout gets under these names where torchvision is absent."""
