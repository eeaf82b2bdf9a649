from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array


@np.errstate(all="ignore")
def run(boxes: Array, pts: Array, *, margin: float) -> tuple[Array]:
    found = np.full(pts.shape[:2], -1, np.int32)
    for frame, points in enumerate(pts):
        for number, box in enumerate(boxes[frame].T):
            x, y, z = (points - box[:3]).T
            turn = np.complex64(np.exp(1j * float(box[6])))
            along, across = x * turn.real + y * turn.imag, y * turn.real - x * turn.imag
            beyond_sides = np.maximum(abs(along) - box[3] / 2, abs(across) - box[4] / 2)
            is_inside = (beyond_sides < margin) & (abs(z) <= box[5] / 2)
            found[frame, is_inside & (found[frame] < 0)] = number
    return (found,)
