from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array


def run(src0: Array, src1: Array, mask: Array) -> tuple[Array]:
    zero, other = np.broadcast_arrays(
        *(src.reshape(1, 1) if src.size == 1 else src for src in (src0, src1))
    )
    return (np.where(mask[:, : zero.shape[1]] == 0, zero, other),)
