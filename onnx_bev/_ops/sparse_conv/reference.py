from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array


@np.errstate(all="ignore")
def run(features: Array, neighbors: Array, weight: Array, bias: Array | None) -> tuple[Array]:
    sites, taps = neighbors.shape
    by_tap = weight.reshape(len(weight), taps, features.shape[1]).astype(np.float64)
    y = np.zeros((sites, len(weight)))
    for tap in range(taps):
        present = neighbors[:, tap] >= 0
        y[present] += features[neighbors[present, tap]] @ by_tap[:, tap].T
    return ((y if bias is None else y + bias).astype(np.float32),)
