"""Resizing and cropping in PyTorch, equal to Pillow's and OpenCV's in every value.

ONNX's Resize differs from both by a grey level here and there, which moves boxes. So each output
pixel is a weighted sum of a few input pixels, its taps, with those libraries' own integer weights
and rounding. Images are `[N, H, W, 3]`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from onnx_bev._opdef import Array

_resize = Image.Image.resize
"""Pillow's own, also while a pipeline's calls of it are watched."""
_ROWS, _COLUMNS = 1, 2
_PILLOW_ONE = 2**22
_OPENCV_ONE = 2**11
"""What stands for a weight of 1."""


class _Taps(NamedTuple):
    """Both are `[output pixels, taps]`."""

    sources: Array
    weights: Array


def _weighted(images: Tensor, axis: int, taps: _Taps) -> list[Tensor]:
    """Each tap's term of the sum along one axis, in the weights' type."""
    terms = []
    for sources, weights in zip(taps.sources.T, taps.weights.T, strict=True):
        factors = torch.from_numpy(weights.reshape(-1, *[1] * (3 - axis)).copy())
        pixels = images.index_select(axis, torch.from_numpy(sources.copy()))
        terms.append(pixels.to(factors.dtype) * factors)
    return terms


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], start=terms[0])


def _divided(values: Tensor, divisor: int) -> Tensor:
    """A shift to the right, for values that are not negative."""
    return values.div(divisor, rounding_mode="trunc")


def _triangle(distance: Array) -> Array:
    return np.maximum(1 - distance, 0)


def _cubic(distance: Array) -> Array:
    """Keys' kernel with a = -0.5."""
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * -0.5
    return np.select([distance < 1, distance < 2], [near, far])


PILLOW_KERNELS: dict[int, tuple[Callable[[Array], Array], int]] = {
    Image.Resampling.BILINEAR: (_triangle, 1),
    Image.Resampling.BICUBIC: (_cubic, 2),
}
"""Each with the distance at which it ends."""


def _pillow_taps(size: int, new_size: int, resample: int) -> _Taps:
    """To shrink an image, Pillow stretches the kernel, so that every pixel counts."""
    kernel, reach = PILLOW_KERNELS[resample]
    scale = size / new_size
    stretch = max(scale, 1)
    centres = (np.arange(new_size)[:, None] + 0.5) * scale
    first = np.maximum((centres - reach * stretch + 0.5).astype(np.int64), 0)
    end = np.minimum((centres + reach * stretch + 0.5).astype(np.int64), size)
    sources = first + np.arange((end - first).max())
    weights = kernel(np.abs((sources - centres + 0.5) * (1 / stretch))) * (sources < end)
    weights = weights / weights.sum(1, keepdims=True) * _PILLOW_ONE
    rounded = (weights + np.copysign(0.5, weights)).astype(np.int32)
    return _Taps(np.minimum(sources, size - 1), rounded)


def _pillow_rows(images: Tensor, size: int, new_size: int, resample: int) -> Tensor:
    if size == new_size:
        return images
    sums = _total(_weighted(images, _ROWS, _pillow_taps(size, new_size, resample)))
    rounded = (sums + _PILLOW_ONE // 2).clamp(0, 255 * _PILLOW_ONE)
    return _divided(rounded, _PILLOW_ONE).to(torch.uint8)


@dataclass(frozen=True)
class PillowResize:
    """`Image.resize`. Sizes are a width and a height."""

    size: tuple[int, int]
    new_size: tuple[int, int]
    resample: int
    height_first: bool
    """It rounds to bytes between the two axes, so their order shows in the result."""

    @classmethod
    def like(cls, image: Image.Image, new_size: tuple[int, int], resample: int) -> PillowResize:
        """Pillow picks the order by a rule that differs between its releases, so noise tells it."""
        noise = np.random.default_rng(0).integers(256, size=image.size[::-1], dtype=np.uint8)
        probe = Image.fromarray(noise)
        narrowed = _resize(probe, (new_size[0], image.height), resample)
        is_width_first = _resize(narrowed, new_size, resample) == _resize(probe, new_size, resample)
        return cls(image.size, new_size, resample, not is_width_first)

    def __call__(self, images: Tensor) -> Tensor:
        (width, height), (new_width, new_height) = self.size, self.new_size
        if self.height_first:
            images, height = _pillow_rows(images, height, new_height, self.resample), new_height
        # As rows, the columns are long runs of memory, and far faster. So is turning a matrix of
        # bytes, rather than one of pixels.
        turned = images.reshape(-1, height, width * 3).transpose(1, 2).reshape(-1, width, 3, height)
        turned = _pillow_rows(turned, width, new_width, self.resample)
        images = turned.reshape(-1, new_width * 3, height).transpose(1, 2)
        images = images.reshape(-1, height, new_width, 3)
        return _pillow_rows(images, height, new_height, self.resample)


def _opencv_taps(size: int, new_size: int, axis: int, are_bytes: bool) -> _Taps:
    places = ((np.arange(new_size) + 0.5) * (1 / (new_size / size)) - 0.5).astype(np.float32)
    if axis == _COLUMNS:  # beyond the first and last row it blends that row with itself instead
        places = places.clip(0, size - 1)
    before = np.floor(places)
    weights = np.stack([1 - (places - before), places - before], 1)
    sources = (before.astype(np.int64)[:, None] + [0, 1]).clip(0, size - 1)
    return _Taps(sources, np.rint(weights * _OPENCV_ONE).astype(np.int32) if are_bytes else weights)


@dataclass(frozen=True)
class OpenCvResize:
    """`cv2.resize` with INTER_LINEAR, which rounds only if it is given bytes."""

    size: tuple[int, int]
    new_size: tuple[int, int]
    are_bytes: bool

    def __call__(self, images: Tensor) -> Tensor:
        across = _opencv_taps(self.size[0], self.new_size[0], _COLUMNS, self.are_bytes)
        down = _opencv_taps(self.size[1], self.new_size[1], _ROWS, self.are_bytes)
        sums = _total(_weighted(images, _COLUMNS, across))
        if not self.are_bytes:
            return _total(_weighted(sums, _ROWS, down))
        # The two weights bring 22 bits. It drops 4 of them, then 16, and rounds the last 2 away.
        terms = _weighted(_divided(sums, 2**4), _ROWS, down)
        return _divided(_total([_divided(term, 2**16) for term in terms]) + 2, 4).to(torch.uint8)


@dataclass(frozen=True)
class Crop:
    """`Image.crop`, which gives black beyond the image."""

    size: tuple[int, int]
    box: tuple[int, ...]
    """Left, top, right and bottom."""

    def __call__(self, images: Tensor) -> Tensor:
        (width, height), (left, top, right, bottom) = self.size, self.box
        inside = images[:, max(top, 0) : bottom, max(left, 0) : right]
        borders = [max(border, 0) for border in (-left, right - width, -top, bottom - height)]
        return functional.pad(inside, [0, 0, *borders]) if any(borders) else inside
