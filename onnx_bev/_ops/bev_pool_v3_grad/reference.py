from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array


@np.errstate(all="ignore")
def run(
    grad_out: Array,
    depth: Array | None,
    feat: Array,
    ranks_depth: Array,
    ranks_feat: Array,
    ranks_bev: Array,
    **_: int,
) -> tuple[Array | None, Array]:
    cells, rows = grad_out.reshape(-1, feat.shape[-1]), feat.reshape(-1, feat.shape[-1])
    if depth is None:
        return None, cells[ranks_bev].reshape(feat.shape)
    grad_depth, grad_feat = np.zeros(depth.size), np.zeros(rows.shape)
    for channel in range(rows.shape[1]):
        grad = cells[ranks_bev, channel].astype(float)
        grad_depth += np.bincount(
            ranks_depth, grad * rows[ranks_feat, channel], minlength=depth.size
        )
        grad_feat[:, channel] = np.bincount(
            ranks_feat, grad * depth.ravel()[ranks_depth], minlength=len(rows)
        )
    return grad_depth.reshape(depth.shape).astype(np.float32), grad_feat.reshape(feat.shape).astype(
        np.float32
    )
