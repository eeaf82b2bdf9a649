"""What data sets keep on disk beside a point's position and intensity."""

from __future__ import annotations

import re

import numpy as np

from onnx_bev._detector_info import OLDEST_AGE, PointFormat
from onnx_bev._opdef import Array

WAYMO_WIDTH = 6
"""OpenPCDet stores x, y, z, intensity, elongation, and whether the point is in a no-label zone."""
NOT_FLAGGED = -1

_USUAL_LASERS, _MOST_LASERS = 40, 128
_MOST_JOINED_SWEEPS = 32
_NAME_OF_A_TIME = re.compile(r"^d?t$|time|stamp|age$|lag$", re.IGNORECASE)


def is_whole(values: Array) -> bool:
    return bool((values == np.round(values)).all())


def is_ring(column: Array) -> bool:
    """Whether a column holds the numbers of lasers, as the fifth does in nuScenes and Lyft.

    Ages in seconds are fractions. Ages in milliseconds are whole too, but few and far apart.
    """
    values = column[np.isfinite(column)]
    if not values.any() or values.min() < 0 or not is_whole(values):
        return False
    greatest = values.max()
    if greatest < _USUAL_LASERS:
        return True
    return bool(greatest < _MOST_LASERS and len(np.unique(values)) > greatest / 4)


def has_waymo_flag(rows: Array, point_format: PointFormat) -> bool:
    """Whether the rows are for a Waymo detector, and end in a flag: -1, or 1 in a no-label zone."""
    is_waymo = point_format.data_set == "Waymo" or "elongation" in point_format.columns[4:5]
    if not is_waymo or rows.shape[1] != WAYMO_WIDTH:
        return False
    flags = set(np.unique(rows[np.isfinite(rows[:, -1]), -1]).tolist())
    return flags <= {1} or (NOT_FLAGGED in flags and flags <= {NOT_FLAGGED, 0, 1})


def may_be_ages(name: str, field: Array) -> bool:
    """Whether a named field looks like the ages of joined sweeps: 0, and a few other values.

    A driver's `time` or `t` is a clock, or an offset in the sweep that differs from point to point.
    """
    if not _NAME_OF_A_TIME.search(name):
        return False
    ages = np.unique(field[np.isfinite(field)])
    are_few = 1 < len(ages) <= min(_MOST_JOINED_SWEEPS, len(field) / 4)
    return bool(are_few and ages[0] == 0 and ages[-1] <= OLDEST_AGE and not is_whole(ages))
