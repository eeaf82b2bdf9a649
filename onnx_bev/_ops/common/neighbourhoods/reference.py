from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnx_bev._opdef import Array


class Candidates(NamedTuple):
    frame_start: int
    points: Array
    """Columns of `xyz`, in rising order."""
    offsets: Array
    """`[points, 3]`, from the centre."""


def candidates(
    xyz: Array,
    centers: Array,
    point_counts: Array,
    center_counts: Array,
    max_distance: float,
    ball: int,
) -> Iterator[Candidates]:
    """Those of each centre in turn."""
    radius, ends = np.float32(max_distance), np.cumsum(point_counts)
    frames = np.repeat(np.arange(len(center_counts)), center_counts)
    for center, frame in zip(centers, frames, strict=True):
        start = ends[frame] - point_counts[frame]
        offsets = xyz[:, start : ends[frame]].T - center
        dx, dy, dz = offsets.T
        in_ball = (dx * dx + dy * dy) + dz * dz <= radius * radius
        inside = in_ball if ball else (np.abs(offsets) <= radius).all(axis=1)
        yield Candidates(start, start + np.flatnonzero(inside), offsets[inside])
