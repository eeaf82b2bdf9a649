from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx_bev._opdef import Array


def run(
    indices: Array,
    *,
    spatial_shape: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] | int = 1,
    pads: Sequence[int] | int = 0,
    dilations: Sequence[int] | int = 1,
    submanifold: int,
) -> tuple[Array, Array]:
    reach = (np.array(kernel_shape) - 1) * dilations
    padding = reach // 2 if submanifold else np.array(pads)
    offsets = [np.array(tap) * dilations - padding for tap in np.ndindex(*kernel_shape)]
    rows = {tuple(site): row for row, site in enumerate(indices.tolist())}

    sites = list(rows)
    if not submanifold:
        last = (np.array(spatial_shape) + 2 * padding - reach - 1) // strides
        found = set()
        for offset in offsets:
            places, remainders = np.divmod(indices[:, 1:] - offset, strides)
            fits = ((remainders == 0) & (places >= 0) & (places <= last)).all(axis=1)
            found |= set(map(tuple, np.column_stack([indices[:, 0], places])[fits].tolist()))
        sites = sorted(found)
    out_indices = np.array(sites, np.int64).reshape(-1, indices.shape[1])

    neighbors = np.empty((len(sites), len(offsets)), np.int32)
    for tap, offset in enumerate(offsets):
        under_tap = np.column_stack([out_indices[:, 0], out_indices[:, 1:] * strides + offset])
        neighbors[:, tap] = [rows.get(tuple(site), -1) for site in under_tap.tolist()]
    return neighbors, out_indices.astype(np.int32)
