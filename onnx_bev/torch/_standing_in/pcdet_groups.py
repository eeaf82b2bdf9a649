"""What is replaced in OpenPCDet's `ingroup_inds`, with which DSVT numbers a window's voxels."""

from __future__ import annotations

import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev.torch._apply import require


def ingroup_inds(group_inds: Tensor) -> Tensor:
    """Count the earlier elements of each element's group: 7, 3, 7, 7, 3 gives 0, 0, 1, 2, 1.

    Upstream's threads number a group in any order. This is one of those orders.
    """
    require("ingroup_inds", "group_inds", group_inds, "N")
    if group_inds.is_floating_point():
        raise InputError(f"ingroup_inds: 'group_inds' is {group_inds.dtype}, expected integers")
    _, groups, sizes = torch.unique(group_inds.long(), return_inverse=True, return_counts=True)
    places = torch.arange(group_inds.shape[0], device=group_inds.device)

    # A stable sort does not export. With its place in each key, no two keys are equal.
    order = (groups * group_inds.shape[0] + places).sort().indices
    sorted_places = places.scatter(0, order, places)
    group_starts = sizes.cumsum(0) - sizes
    return (sorted_places - group_starts[groups]).to(group_inds.dtype)
