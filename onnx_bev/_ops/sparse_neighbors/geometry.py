"""A sparse layer's window, and how sites are numbered."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx_bev._opdef import Array

_Sizes = tuple[int, ...]
_LONGEST_LINE = 7
"""The taps of a line are unrolled, in the kernel and in the lowering."""


@dataclass(frozen=True)
class Geometry:
    """The attributes of a SparseNeighbors node, with the padding that a centred kernel implies.

    A site's key is its position in the flattened grid, with the padding and the batch included. So
    keys sort as sites do, no window leaves the grid, and a tap is always the same step in keys.
    """

    shape: _Sizes
    kernel: _Sizes
    strides: _Sizes
    pads: _Sizes
    dilations: _Sizes

    @classmethod
    def of(
        cls,
        spatial_shape: Sequence[int],
        kernel_shape: Sequence[int],
        strides: Sequence[int] | None = None,
        pads: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        submanifold: int = 0,
    ) -> Geometry:
        ones = (1,) * len(spatial_shape)
        dilations = dilations or ones
        if submanifold:
            pads = [size // 2 * step for size, step in zip(kernel_shape, dilations, strict=True)]
        lists = (spatial_shape, kernel_shape, strides or ones, pads or (0,) * len(ones), dilations)
        return cls(*map(tuple, lists))

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def padded_shape(self) -> _Sizes:
        return tuple(size + 2 * pad for size, pad in zip(self.shape, self.pads, strict=True))

    @property
    def output_shape(self) -> _Sizes:
        axes = zip(self.padded_shape, self.kernel, self.strides, self.dilations, strict=True)
        return tuple((size - (k - 1) * step - 1) // stride + 1 for size, k, stride, step in axes)

    @property
    def key_steps(self) -> Array:
        """What one step along each column of `indices` adds to a key."""
        sizes = self.padded_shape
        return np.array([math.prod(sizes[axis:]) for axis in range(len(sizes) + 1)], np.int64)

    @property
    def padding_offset(self) -> int:
        """The key of the site at the origin."""
        return int(self.key_steps[1:] @ self.pads)

    @property
    def line_length(self) -> int:
        """How many taps in a row have consecutive keys. One search finds all of such a line."""
        return (
            self.kernel[-1] if self.dilations[-1] == 1 and self.kernel[-1] <= _LONGEST_LINE else 1
        )

    @property
    def line_offsets(self) -> Array:
        """The key of each line's first tap, less that of the window's corner."""
        taps = np.indices(self.kernel).reshape(len(self.kernel), -1).T
        return (taps * self.dilations)[:: self.line_length] @ self.key_steps[1:]
