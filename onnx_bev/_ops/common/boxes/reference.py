"""Clipping polygons, which shares no arithmetic with the kernel."""

from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev._ops.common.boxes import NEGLIGIBLE


def _edges(polygon: list[complex]) -> list[tuple[complex, complex]]:
    return list(zip(polygon, polygon[1:] + polygon[:1], strict=True))


def _corners(box: Array, origin: Array) -> list[complex]:
    x, y, _, dx, dy, _, yaw = box
    center, turn = complex(x - origin[0], y - origin[1]), np.exp(1j * yaw)
    return [
        center + turn * complex(i * dx, j * dy) / 2 for i, j in ((1, 1), (-1, 1), (-1, -1), (1, -1))
    ]


def shared_area(a: Array, b: Array) -> float:
    """Clip one box by each edge of the other (Sutherland-Hodgman). Points are complex numbers."""
    if min(*a[3:5], *b[3:5]) <= 0:
        return 0.0
    polygon = _corners(b, a)
    for start, end in _edges(_corners(a, a)):
        clipped = []
        for p, q in _edges(polygon):
            left_p, left_q = (
                ((end - start).conjugate() * (point - start)).imag for point in (p, q)
            )
            if left_p >= 0:
                clipped.append(p)
            if left_p * left_q < 0:
                clipped.append(p + (q - p) * (left_p / (left_p - left_q)))
        polygon = clipped
    smaller = min(a[3] * a[4], b[3] * b[4])
    shared = min(smaller, sum((p.conjugate() * q).imag for p, q in _edges(polygon)) / 2)
    return shared if shared > NEGLIGIBLE * smaller else 0.0


def iou(a: Array, b: Array) -> float:
    shared = shared_area(a, b)
    return shared / (a[3] * a[4] + b[3] * b[4] - shared) if shared else 0.0
