"""Converters for BEV pooling and pillar scatter."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnx_bev._errors import ModelError
from onnx_bev._ops.bev_pool_v3.spec import BEV_POOL_V3
from onnx_bev._passes.foreign import intervals
from onnx_bev._passes.foreign.node import Foreign
from onnx_bev._tracing import Term, Trace

_OFF_GRID = 2**31 - 1
_OFF_GRID_NOTE = f", and rank {_OFF_GRID} that a coordinate is off the grid"


def _pick(g: Trace, ranks: Term, positions: Term) -> Term:
    if ranks.constant is None or positions.constant is None:
        return ranks.reshape(-1).take(positions)
    if positions.constant.max(initial=-1) >= ranks.constant.size:
        raise ModelError(f"input {ranks.value.name!r} is shorter than the intervals need")
    return intervals.constant(g, ranks.constant.ravel()[positions.constant].astype(np.int64))


def _cells(g: Trace, coordinates: Term, axes: Sequence[tuple[int, int]]) -> Term:
    """Number the cells of `[P, 4]` coordinates, given (column, size) from the outermost axis in.

    A coordinate off the grid must not land in the next row, so it gets a rank that BEVPoolV3 refuses.
    """
    columns, sizes = [column for column, _ in axes], [size for _, size in axes]
    if coordinates.constant is not None and coordinates.constant.shape[-1:] == (4,):
        array = coordinates.constant.reshape(-1, 4)[:, columns].astype(np.int64)
        inside = ((array >= 0) & (array < sizes)).all(axis=1)
        return intervals.constant(
            g, np.where(inside, np.ravel_multi_index(array.T, sizes, "clip"), _OFF_GRID)
        )
    table = coordinates.to(np.int64).reshape(-1, 4)
    cell, outside = g.term(0), g.term(False)
    for column, size in axes:
        value = table.take(column, axis=1)
        cell, outside = cell * size + value, outside | (value < 0) | (value > size - 1)
    return g.Where(outside, _OFF_GRID, cell)


def _grid(**sizes: int) -> dict[str, int]:
    if math.prod(sizes.values()) >= 2**31:
        raise ModelError(
            f"its grid of {' x '.join(map(str, sizes.values()))} exceeds 2^31 elements"
        )
    return sizes


def bevdet(node: Foreign) -> Term:
    """BEVDet's node, and FlashOCC's, which adds heights and then returns channels first."""
    g = node.g
    depth, feat, ranks_depth, ranks_feat, ranks_bev, starts, lengths = node.inputs(7)
    d = node.size("output_z", default=1)
    h, w = node.size("out_height", "output_height"), node.size("out_width", "output_width")
    grid = _grid(b=1, d=d, h=h, w=w, c=node.channels(feat))
    if ranks_bev.constant is None:  # an interval must lie within all three ranks
        for other in (ranks_depth, ranks_feat):
            ranks_bev = ranks_bev.reshape(-1).cut(0, other.reshape(-1).size())
    positions, cells = intervals.expand(g, starts, lengths, ranks_bev, d * h * w)
    inputs = [depth, feat, _pick(g, ranks_depth, positions), _pick(g, ranks_feat, positions), cells]
    out = node.emit(BEV_POOL_V3, inputs, feat, intervals.NOTE, with_depth=1, **grid)
    return out.reshape(1, h, w, grid["c"]) if d == 1 else g.Transpose(out, perm=[0, 4, 1, 2, 3])


def autoware(node: Foreign) -> Term:
    g = node.g
    x, geom_feats, lengths, starts = node.inputs(4)
    b, d, h, w = (node.size(name) for name in ("batch_size", "dimension", "height", "width"))
    grid = _grid(b=b, d=d, h=h, w=w, c=node.channels(x))
    ranks = _cells(g, geom_feats, [(3, b), (2, d), (0, h), (1, w)])
    positions, cells = intervals.expand(g, starts, lengths, ranks, b * d * h * w)
    # A depth of one lets the operator skip padding itself, where a Gather would copy all of x.
    zeros = positions.to(np.int32) * np.int32(0)
    inputs = [g.term([1.0]), x, zeros, positions, cells]
    return node.emit(BEV_POOL_V3, inputs, x, intervals.NOTE + _OFF_GRID_NOTE, with_depth=1, **grid)


def pillar_scatter(node: Foreign) -> Term:
    g = node.g
    features, voxel_idxs, voxel_num = node.inputs(3)
    dense_shape = node.attribute("dense_shape")
    if np.shape(dense_shape) != (2,) or not all(
        isinstance(size, int) and size > 0 for size in dense_shape
    ):
        raise ModelError(f"attribute 'dense_shape' is {dense_shape!r:.60}, expected [h, w]")
    h, w = dense_shape
    c = node.channels(features)
    count = voxel_num.to(np.int64).reshape(1)
    cells = _cells(g, voxel_idxs, [(2, h), (3, w)]).to(np.int64)
    wrong = (count < 0) | (count > cells.size())  # Slice would wrap or clamp such a count
    count = g.Where(wrong, [1], count)
    inputs = [
        None,
        features.reshape(-1, c).cut(0, count),
        None,
        None,
        g.Where(wrong, [-1], cells.cut(0, count)),
    ]
    note = ", where rank -1 means that voxel_num is out of range" + _OFF_GRID_NOTE
    out = node.emit(
        BEV_POOL_V3, inputs, features, note, with_depth=0, **_grid(b=1, d=1, h=h, w=w, c=c)
    )
    return g.Transpose(out.reshape(1, h, w, c), perm=[0, 3, 1, 2])
