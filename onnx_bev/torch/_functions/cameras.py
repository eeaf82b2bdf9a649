"""Pooling's ranks from calibration, in the graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from onnx_bev import geometry
from onnx_bev.torch._binding.apply import is_eager

__all__ = ["camera_ranks"]


def camera_ranks(
    cam2img: Tensor,
    cam2ego: Tensor,
    *,
    input_size: tuple[int, int],
    feature_size: tuple[int, int],
    depths: ArrayLike,
    grid: geometry.Grid,
    scale: Tensor | float = 1.0,
    crop: Tensor | Sequence[float] = (0, 0),
    edge: Literal["floor", "truncate"] = "truncate",
) -> tuple[Tensor, Tensor, Tensor]:
    """`onnx_bev.geometry.camera_ranks` on tensors, so that the calibration can be a file's input.

    It exports as standard nodes. Positions are float32, so a point within rounding of a cell's
    edge can land in another cell than it does there. A file fixes B and N, and checks no matrix.

    Args:
        cam2img: Intrinsics of the original images, `[N, 3, 3]` or `[B, N, 3, 3]`.
        cam2ego: Each camera's pose in the grid's frame, `[N, 4, 4]` or `[B, N, 4, 4]`.
        input_size: (height, width) of the network's input, after scaling and cropping.
        feature_size: (height, width) of the feature map.
        depths: Each bin's depth along the optical axis in metres, as a list or a NumPy array.
        grid: The grid.
        scale: The factor by which the images were resized: one, or one for each camera.
        crop: (left, top) pixels cut from the resized images: one pair, or one for each camera.
        edge: "truncate", as in Lift-Splat-Shoot, BEVDet and BEVFusion, or "floor".

    Returns:
        int32 `ranks_depth`, `ranks_feat` and `ranks_bev`, for `bev_pool_v3`.

    Raises:
        InputError: An argument is malformed, or the frustum or the grid exceeds 2^31 elements.
    """
    scales, crops = (_as_floats(value, cam2img) for value in (scale, crop))
    rig = tuple(map(int, cam2img.shape[:-2]))
    if is_eager():
        geometry._calibration(cam2img.numpy(force=True), cam2ego.numpy(force=True))
        geometry._resizing(scales.numpy(force=True), crops.numpy(force=True), rig)
    bins, in_input = geometry._frustum(rig, input_size, feature_size, depths, grid, edge)

    poses = cam2ego.detach().float()
    in_original = (_as_floats(in_input, poses) + crops[..., None]) / scales[..., None, None]
    rays = poses[..., :3, :3] @ _directions(cam2img.detach().float(), in_original)
    inside, cells = _cells_on_rays(poses[..., :3, 3], rays, _as_floats(bins, poses), grid, edge)

    cameras, pixels = math.prod(rig), in_input.shape[1]
    first_cells = _numbered(math.prod(rig[:-1]), poses) * math.prod(grid.shape)
    cells = cells.reshape(math.prod(rig[:-1]), -1) + first_cells[:, None]
    feature_rows = _numbered(cameras * pixels, poses).reshape(cameras, 1, pixels)
    feature_rows = feature_rows + torch.zeros_like(cells).reshape(cameras, len(bins), pixels)
    points = inside.flatten().nonzero()[:, 0]
    return points.int(), feature_rows.flatten().gather(0, points), cells.flatten().gather(0, points)


def _as_floats(value: Tensor | ArrayLike, like: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        value = torch.tensor(np.asarray(value, np.float32).tolist())
    return value.detach().to(like.device, torch.float32)


def _numbered(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=like.device)


def _directions(cam2img: Tensor, pixels: Tensor) -> Tensor:
    """For pixels `[..., 2, P]`, the points `[..., 3, P]` at depth 1 that the cameras see there.

    ONNX has no inverse. But a matrix's last row is (0, 0, 1), which leaves a 2 x 2 system to solve.
    """
    (a, b, centre_x), (c, d, centre_y) = (cam2img[..., row, :].split(1, -1) for row in (0, 1))
    right, down = pixels[..., 0, :] - centre_x, pixels[..., 1, :] - centre_y
    determinant = a * d - b * c
    x, y = (d * right - b * down) / determinant, (a * down - c * right) / determinant
    return torch.stack([x, y, torch.ones_like(x)], -2)


def _cells_on_rays(
    origins: Tensor, rays: Tensor, bins: Tensor, grid: geometry.Grid, edge: str
) -> tuple[Tensor, Tensor]:
    """Which of the points `[..., bins, P]` lie on the grid, and the int32 cell of those that do."""
    on_axes, cells = [], None
    for name, count in zip(grid._axis_names, grid.shape, strict=True):
        axis = "xyz".index(name)
        least, _, step = getattr(grid, name)
        start = (origins[..., axis, None, None] - least) / step
        position = start + bins[:, None] * (rays[..., axis, None, :] / step)
        # A cast rounds toward zero, so it takes what is above -1 to cell 0.
        is_not_below = position >= 0 if edge == "floor" else position > -1
        on_axes.append(is_not_below & (position < count))
        cells = position.int() if cells is None else cells * count + position.int()
    assert cells is not None
    return on_axes[0] & on_axes[1] & on_axes[2], cells
