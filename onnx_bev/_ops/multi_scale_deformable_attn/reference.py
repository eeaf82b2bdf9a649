from __future__ import annotations

import itertools

import numpy as np

from onnx_bev._opdef import Array


@np.errstate(all="ignore")
def run(
    value: Array, shapes: Array, starts: Array, locations: Array, weights: Array
) -> tuple[Array]:
    batch, queries, heads = weights.shape[:3]
    out = np.zeros((batch, queries, heads, value.shape[3]))
    for level, ((h, w), start) in enumerate(zip(shapes.tolist(), starts.tolist(), strict=True)):
        x = locations[:, :, :, level, :, 0].astype(float) * w - 0.5
        y = locations[:, :, :, level, :, 1].astype(float) * h - 0.5
        for row, column in itertools.product(
            (np.floor(y), np.floor(y) + 1), (np.floor(x), np.floor(x) + 1)
        ):
            inside = (row >= 0) & (row < h) & (column >= 0) & (column < w)
            share = (1 - abs(y - row)) * (1 - abs(x - column)) * weights[:, :, :, level]
            item, query, head, _ = np.nonzero(inside)
            key = start + (row * w + column)[inside].astype(int)
            np.add.at(out, (item, query, head), share[inside, None] * value[item, key, head])
    return (out.reshape(batch, queries, heads * value.shape[3]).astype(np.float32),)
