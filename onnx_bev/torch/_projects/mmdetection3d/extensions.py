"""The extensions that MMDetection3D had before release 1.0, which many projects have copied.

The copies keep the Python code and change the kernels, so only a kernel's source says what a call
means. One whose source we do not recognise raises by name when it is called.
"""

from __future__ import annotations

import functools
import re
from typing import Any

import torch
from torch import Tensor

from onnx_bev.torch._adapt.project import Extension
from onnx_bev.torch._functions.nms import nms_rotated
from onnx_bev.torch._functions.points import voxelization
from onnx_bev.torch._functions.scatter import dynamic_scatter
from onnx_bev.torch._projects.mmcv.operators import scatter_all_frames

_FIRST_AXIS_OF_A_CELL = re.compile(r"coors_offset\[0\]=c_([xz]);")
_BOXES_BY_CORNERS = "center_x=(box[0]+box[2])/2;"
_SIGN_OF_A_TURN = re.compile(r"new_x=\(p\.x-center\.x\)\*angle_cos([-+])\(p\.y-center\.y\)")
"""With a plus, a box's angle turns it from y towards x."""


def _voxelization_xyz(*args: Any, **kwargs: Any) -> Any:
    """BEVFusion's cells are x, y and z, where everyone else's are z, y and x."""
    found = voxelization(*args, **kwargs)
    if isinstance(found, Tensor):
        return found[:, [2, 1, 0]]
    voxels, cells, counts = found
    return voxels, cells[:, [2, 1, 0]], counts


def _voxel_layer(first_axis: str) -> Extension:
    scattering = {"_dynamic_scatter": dynamic_scatter, "DynamicScatter.forward": scatter_all_frames}
    voxelize = _voxelization_xyz if first_axis == "x" else voxelization
    return Extension(
        wrappers={"voxelize": {"_Voxelization": voxelize}, "scatter_points": scattering}
    )


def _nms_by_corners(
    turns_x_towards_y: bool, boxes: Tensor, keep: Tensor, threshold: float, device: Any = None
) -> Any:
    """It puts the kept rows at the start of `keep`, and returns their number.

    The boxes come best first, each as its least x and y, its greatest x and y, and its angle.
    """
    least, greatest, angle = boxes[:, :2], boxes[:, 2:4], boxes[:, 4:]
    rectangles = torch.cat([(least + greatest) / 2, greatest - least, angle], 1)
    scores = -torch.arange(boxes.shape[0]).float()
    _, kept = nms_rotated(rectangles, scores, threshold, clockwise=turns_x_towards_y)
    keep[torch.arange(kept.shape[0])] = kept
    return kept.shape[0]


def recognise(source: str) -> Extension | None:
    source = "".join(source.split())
    if first_axis := _FIRST_AXIS_OF_A_CELL.search(source):
        return _voxel_layer(first_axis[1])
    if _BOXES_BY_CORNERS in source and (sign := _SIGN_OF_A_TURN.search(source)):
        return Extension({"nms_gpu": functools.partial(_nms_by_corners, sign[1] == "-")})
    return None
