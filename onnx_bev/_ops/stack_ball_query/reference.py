from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array


@np.errstate(all="ignore")
def run(
    xyz: Array,
    centers: Array,
    point_counts: Array,
    center_counts: Array,
    *,
    max_radius: float,
    sample_num: int,
    min_radius: float = 0.0,
) -> tuple[Array]:
    idx = np.zeros((len(centers), sample_num), np.int32)
    items = np.split(xyz, np.cumsum(point_counts)[:-1], axis=1)
    inner, outer = np.array([min_radius, max_radius], np.float32) ** 2
    for row, center, item in zip(
        idx, centers, np.repeat(np.arange(len(center_counts)), center_counts), strict=True
    ):
        dx, dy, dz = items[item] - center[:, None]
        d2 = (dx * dx + dy * dy) + dz * dz
        hits = np.flatnonzero((d2 < outer) & ((d2 == 0) | (d2 >= inner)))[:sample_num]
        if len(hits):
            row[:] = hits[0]
            row[: len(hits)] = hits
        else:
            row[0] = -1
    return (idx,)
