from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array


@np.errstate(all="ignore")
def run(
    depth: Array | None,
    feat: Array,
    ranks_depth: Array,
    ranks_feat: Array,
    ranks_bev: Array,
    **grid: int,
) -> tuple[Array]:
    shape = [grid[axis] for axis in "bdhwc"]
    rows = feat.reshape(-1, grid["c"])
    out = np.zeros(shape, np.float32)
    cells = out.reshape(-1, grid["c"])
    for channel, column in enumerate(rows.T):
        values = (
            column
            if depth is None
            else depth.ravel()[ranks_depth] * column[ranks_feat].astype(float)
        )
        cells[:, channel] = np.bincount(ranks_bev, values, minlength=len(cells))
    return (out,)
