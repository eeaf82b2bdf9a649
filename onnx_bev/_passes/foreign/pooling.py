"""Converters for BEV pooling over intervals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_bev._errors import ModelError
from onnx_bev._ops.bev_pool_v3.spec import BEV_POOL_V3
from onnx_bev._passes.foreign import intervals
from onnx_bev._passes.foreign.faults import Faults
from onnx_bev._passes.foreign.node import Converter, Foreign
from onnx_bev._tracing import Term, Trace

OFF_GRID = -1


def grid_attributes(**sizes: int) -> dict[str, Any]:
    if math.prod(sizes.values()) >= 2**31:
        shown = " x ".join(map(str, sizes.values()))
        raise ModelError(f"its grid of {shown} exceeds 2^31 elements")
    return sizes


def number_cells(g: Trace, coordinates: Term, axes: Sequence[tuple[int, int]]) -> Term:
    """Number the cells of `[P, 4]` coordinates, given (column, size) from the outermost axis in.

    A coordinate off the grid must not land in the next row, so its cell is `OFF_GRID`.
    """
    if coordinates.constant is not None and coordinates.constant.shape[-1:] == (4,):
        columns, sizes = map(list, zip(*axes, strict=True))
        array = coordinates.constant.reshape(-1, 4)[:, columns].astype(np.int64)
        inside = ((array >= 0) & (array < sizes)).all(axis=1)
        cells = np.ravel_multi_index(tuple(array.T), sizes, "clip")
        return intervals.constant(g, np.where(inside, cells, OFF_GRID))
    table = coordinates.to(np.int64).reshape(-1, 4)
    cell, outside = g.term(0), g.term(False)
    for column, size in axes:
        value = table.take(column, axis=1)
        cell = cell * size + value
        outside = outside | (value < 0) | (value > size - 1)
    return g.Where(outside, OFF_GRID, cell)


def _pick(g: Trace, ranks: Term, positions: Term) -> Term:
    if ranks.constant is None or positions.constant is None:
        return ranks.reshape(-1).take(positions)
    if positions.constant.max(initial=-1) >= ranks.constant.size:
        raise ModelError(f"input {ranks.value.name!r} is shorter than the intervals need")
    return intervals.constant(g, ranks.constant.ravel()[positions.constant].astype(np.int64))


def _bevdet(node: Foreign) -> list[Term]:
    """BEVDet's node, and FlashOCC's, which adds heights and then returns channels first."""
    g, faults = node.g, Faults(node.g)
    depth, feat, ranks_depth, ranks_feat, ranks_bev, starts, lengths = node.inputs(7)
    node.fold(ranks_depth, ranks_feat, ranks_bev, starts, lengths)
    d = node.size("output_z", default=1)
    h = node.size("out_height", "output_height")
    w = node.size("out_width", "output_width")
    grid = grid_attributes(b=1, d=d, h=h, w=w, c=node.channels(feat))
    if ranks_bev.constant is None:  # an interval must lie within all three ranks
        for other in (ranks_depth, ranks_feat):
            ranks_bev = ranks_bev.reshape(-1).cut(0, other.reshape(-1).size())

    positions, cells = intervals.expand(g, starts, lengths, ranks_bev, d * h * w, faults)
    inputs = [depth, feat, _pick(g, ranks_depth, positions), _pick(g, ranks_feat, positions), cells]
    out = node.emit(BEV_POOL_V3, inputs, faults.note, with_depth=1, **grid)
    out = out.reshape(1, h, w, grid["c"]) if d == 1 else out.transpose(0, 4, 1, 2, 3)
    return [node.output(out, like=feat)]


def _autoware(node: Foreign) -> list[Term]:
    g, faults = node.g, Faults(node.g)
    x, geom_feats, lengths, starts = node.inputs(4)
    node.fold(geom_feats, lengths, starts)
    b, d, h, w = (node.size(name) for name in ("batch_size", "dimension", "height", "width"))
    grid = grid_attributes(b=b, d=d, h=h, w=w, c=node.channels(x))

    ranks = number_cells(g, geom_feats, [(3, b), (2, d), (0, h), (1, w)])
    positions, cells = intervals.expand(g, starts, lengths, ranks, b * d * h * w, faults)
    # A depth of one lets the operator skip padding itself, where a Gather would copy all of x.
    zeros = positions.to(np.int32) * np.int32(0)
    inputs = [g.term([1.0]), x, zeros, positions, cells]
    out = node.emit(BEV_POOL_V3, inputs, faults.note, with_depth=1, **grid)
    return [node.output(out, like=x)]


CONVERTERS = (
    Converter(
        "BEVDet, FlashOCC", ("mmdeploy::bev_pool_v2", "mmdeploy::bev_pool_v3"), _bevdet, BEV_POOL_V3
    ),
    Converter("BEVFormer_tensorrt", ("BEVPoolV2TRT", "BEVPoolV2TRT2"), _bevdet, BEV_POOL_V3),
    Converter("Autoware AWML", ("autoware::QuickCumsumCuda",), _autoware, BEV_POOL_V3),
)
