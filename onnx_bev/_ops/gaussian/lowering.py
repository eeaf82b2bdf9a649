from __future__ import annotations

from typing import Any

import numpy as np

from onnx_bev._tracing import Term, Trace


def build(g: Trace, gt_boxes: Term, *, num_max_objs: int, **attrs: Any) -> list[Term]:
    def pair(name: str, dtype: Any = np.float32) -> Any:
        return np.array([[attrs[f"{name}_x"]], [attrs[f"{name}_y"]]], dtype)

    def truncate(values: Term) -> tuple[Term, Term]:
        fits = (values >= -(2.0**31)) & (values < 2.0**31)
        return g.Where(fits, values, 0.0).to(np.int32), fits

    # Boxes of size zero are invalid, so padding first gives the outputs' zeros.
    count = g.Min(gt_boxes.size(1), [num_max_objs])
    boxes = g.Concat(gt_boxes.cut(0, count, axis=1), g.full([gt_boxes.size(), num_max_objs - count], 0.0), axis=1)
    stride, o, one = float(attrs["feature_map_stride"]), np.float32(attrs["gaussian_overlap"]), np.float32(1)
    center = (boxes.cut(0, 2) - pair("pc_range")) / pair("voxel_size") / stride
    span = boxes.cut(3, 5) / pair("voxel_size") / stride
    u, v = span.take(0), span.take(1)
    roots = [
        (b + g.Sqrt(b * b - c * (np.float32(4) * a))) / 2.0
        for a, b, c in (
            (one, u + v, u * v * (one - o) / (one + o)),
            (np.float32(4), (u + v) * 2.0, u * v * (one - o)),
            (np.float32(4) * o, (u + v) * (np.float32(-2) * o), u * v * (o - one)),
        )
    ]
    radius, sized = truncate(g.Min(*roots))
    sized = sized & (roots[0] + roots[1] + roots[2] > -np.inf)  # no NaN: runtimes differ on its Min
    radius = g.Where(sized, radius, np.int32(0))
    cell, fits = truncate(center)
    good = fits & (cell >= np.int32(0)) & (cell < pair("feature_map_size", np.int32)) & (span > 0.0)
    valid = good.take(0) & good.take(1) & sized

    sizes, angle = boxes.cut(3, 6), [g.Sin(boxes.cut(6, 7)), g.Cos(boxes.cut(6, 7))]
    targets = g.Concat(
        center - cell.to(np.float32),
        boxes.cut(2, 3),
        g.Log(sizes) if attrs["norm_bbox"] else sizes,
        *(angle[::-1] if attrs["flip_angle"] else angle),
        boxes.cut(7),
        axis=0,
    )
    kept = g.Where(valid, cell, np.int32(0))
    return [
        cell.cut(0, count, axis=1),
        g.Max(radius, np.int32(attrs["min_radius"])).cut(0, count),
        valid.to(np.uint8),
        kept.take(1) * np.int32(attrs["feature_map_size_x"]) + kept.take(0),
        g.Where(valid, targets, 0.0),
    ]
