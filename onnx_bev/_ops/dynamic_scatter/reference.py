from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array


@np.errstate(all="ignore")
def run(feats: Array, coors: Array, *, reduce_type: str) -> tuple[Array, ...]:
    is_kept = (coors >= 0).all(axis=1)
    voxel_coors, voxels, counts = np.unique(
        coors[is_kept], axis=0, return_inverse=True, return_counts=True
    )
    point2voxel_map = np.full(len(coors), -1)
    point2voxel_map[is_kept] = voxels.ravel()

    combine, start = (np.fmax, -np.inf) if reduce_type == "max" else (np.add, 0)
    voxel_feats = np.full((len(counts), feats.shape[1]), start, np.float32)
    combine.at(voxel_feats, point2voxel_map[is_kept], feats[is_kept])
    if reduce_type == "mean":
        voxel_feats /= counts[:, None]
    return voxel_feats, voxel_coors, point2voxel_map, counts
