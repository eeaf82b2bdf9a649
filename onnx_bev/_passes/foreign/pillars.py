"""Converters for PointPillars' scatter, which is pooling without depth."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_bev._errors import ModelError
from onnx_bev._opdef.shapes import known, product, show
from onnx_bev._ops.bev_pool_v3.spec import BEV_POOL_V3
from onnx_bev._passes.foreign.faults import Faults
from onnx_bev._passes.foreign.node import Converter, Foreign
from onnx_bev._passes.foreign.pooling import OFF_GRID, grid_attributes, number_cells
from onnx_bev._passes.graph.values import label, nodes_of, shape_of
from onnx_bev._tracing import Stacked, Term

_ONE_FRAME = "but this node makes one map; run the frames one at a time"


def _scatter(
    node: Foreign, features: Term, coords: Term, counts: Term, frames: int, c: int, faults: Faults
) -> Term:
    """Scatter the first `counts` pillars of each of `frames` frames to `[frames, c, h, w]`."""
    g = node.g
    h, w = node.sizes("dense_shape", 2)
    grid = grid_attributes(b=frames, d=1, h=h, w=w, c=c)
    cells = number_cells(g, coords, [(2, h), (3, w)])
    room = cells.size() / frames
    faults.add((counts < 0) | (counts > room), "the pillar count of frame # is out of range")

    rows = g.where_true((g.arange(room) < counts.new_axis(1)).reshape(-1))
    cells = cells.take(rows)
    faults.add(cells.equals(OFF_GRID), "pillar # is off the grid", rows)
    if frames > 1:
        cells = cells + rows / room * (h * w)
    rows, cells = faults.marked(rows, cells)

    inputs = [None, features.reshape(-1, c).take(rows), None, None, cells]
    out = node.emit(BEV_POOL_V3, inputs, faults.note, with_depth=0, **grid)
    return out.reshape(frames, h, w, c).transpose(0, 3, 1, 2)


def _mend_keepdims(model: ir.Model) -> list[str]:
    """CUDA-PointPillars' script writes it as a list, which no checker or runtime accepts."""
    changes = []
    for node in nodes_of(model.graph):
        keepdims = node.attributes.get("keepdims")
        if keepdims is not None and np.shape(keepdims.value) == (1,) and not node.domain:
            node.attributes["keepdims"] = ir.AttrInt64("keepdims", keepdims.value[0])
            changes.append(f"mended attribute 'keepdims' of {label(node)}, which was a list")
    return changes


def _cuda_pointpillars(node: Foreign) -> list[Term]:
    """The plugin ignores the frame's number in column 0, so it would draw all frames on one map."""
    features, voxel_idxs, voxel_num = node.inputs(3)
    frames = product(shape_of(voxel_num.value))
    if known(frames) and frames != 1:
        shape = show(shape_of(voxel_num.value) or ())
        raise ModelError(f"input {voxel_num.value.name!r} has shape {shape}, {_ONE_FRAME}")

    faults = Faults(node.g)
    counts = voxel_num.to(np.int64).reshape(-1)
    faults.add(~counts.size().equals(1), f"there are several pillar counts, {_ONE_FRAME}")
    count = counts.cut(0, 1)
    frame = voxel_idxs.to(np.int64).reshape(-1, 4).take(0, axis=1)
    stray = ~frame.equals(frame.cut(0, 1)) & (node.g.arange(frame.size()) < count)
    faults.add(stray, f"pillar # is of another frame than pillar 0, {_ONE_FRAME}")

    out = _scatter(node, features, voxel_idxs, count, 1, node.channels(features), faults)
    return [node.output(out, like=features)]


def _tensorrt(node: Foreign) -> list[Term]:
    g = node.g
    voxels, coords, counts = node.inputs(3)
    node.require_rank(voxels, "B", "V", "C")
    frames, c = node.dim(voxels, 0), node.channels(voxels)
    counts = counts.to(np.int64).reshape(-1)
    if known(frames) and frames > 0:
        out = _scatter(node, voxels, coords, counts.reshape(frames), frames, c, Faults(g))
        return [node.output(out, like=voxels)]

    # The operator's batch size is an attribute, so a dynamic one takes a Loop.
    def one_frame(step: Term) -> list[Term]:
        count = counts.take(step).reshape(1)
        out = _scatter(node, voxels.take(step), coords.take(step), count, 1, c, Faults(g))
        return [out.take(0)]

    (out,) = g.loop(voxels.size(), one_frame, stacked=[Stacked(np.float32, 3)])
    return [node.output(out, like=voxels)]


CONVERTERS = (
    Converter(
        "CUDA-PointPillars",
        ("PPScatterPlugin",),
        _cuda_pointpillars,
        BEV_POOL_V3,
        prepare=_mend_keepdims,
    ),
    Converter("TensorRT", ("PillarScatterPlugin",), _tensorrt, BEV_POOL_V3),
)
