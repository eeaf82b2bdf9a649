from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx_bev._opdef import Array


@np.errstate(all="ignore")
def run(
    xyz: Array,
    centers: Array,
    coords: Array,
    table: Array,
    *,
    max_range: Sequence[int],
    max_radius: float,
    sample_num: int,
) -> tuple[Array]:
    idx = np.zeros((len(centers), sample_num), np.int32)
    limit = np.float32(max_radius) * np.float32(max_radius)
    for row, center, (frame, *cell) in zip(idx, centers, coords.tolist(), strict=True):
        window = tuple(
            slice(max(middle - reach, 0), max(middle + reach + 1, 0))
            for middle, reach in zip(cell, max_range, strict=True)
        )
        visited = table[frame][window].ravel()
        occupied = visited[visited >= 0]
        dx, dy, dz = (xyz[occupied] - center).T
        hits = occupied[(dx * dx + dy * dy) + dz * dz <= limit][:sample_num]
        if len(hits):
            row[:] = hits[0]
            row[: len(hits)] = hits
        else:
            row[0] = -1
    return (idx,)
