"""Selecting between a matrix and a scalar."""

from __future__ import annotations

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import kernel
from onnx_bev._opdef import Array


@kernel
def _select(
    matrix: Array, scalar: Array, scalar_on_zero: bool, mask: Array, dst: Array, low: int, high: int
) -> None:
    """Fill rows [low, high) of `dst`."""
    value = scalar[0]
    for row in range(np.uint64(low), np.uint64(high)):
        for column in range(dst.shape[1]):
            element = matrix[row, column]  # read either way, so that the loop has no branch
            takes_scalar = (mask[row, column] == 0) == scalar_on_zero
            dst[row, column] = value if takes_scalar else element


def run(ctx: Context, src0: Array, src1: Array, mask: Array) -> tuple[Array]:
    scalar_first = src0.size == 1 and src1.ndim == 2
    matrix, scalar = (src1, src0) if scalar_first else (src0, src1)
    dst = ctx.buffer("dst", matrix.shape)
    if dst.size:
        ctx.split(len(dst), dst.size / 4, _select, matrix, scalar.ravel(), scalar_first, mask, dst)
    return (dst,)
