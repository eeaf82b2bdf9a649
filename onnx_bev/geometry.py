"""From camera calibration and a grid to the three rank arrays of BEVPoolV3; see docs/geometry.md."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnx_bev._errors import InputError

__all__ = ["Grid", "Ranks", "camera_ranks"]

_Axis = tuple[float, float, float]


@dataclass(frozen=True)
class Grid:
    """A bird's-eye grid. Each axis is (least, greatest, cell size) in metres, as in BEVDet's `grid_config`."""

    x: _Axis
    y: _Axis
    z: _Axis

    def __post_init__(self) -> None:
        for name in "xyz":
            least, greatest, step = _numbers(f"Grid.{name}", getattr(self, name), (3,)).tolist()
            cells = (greatest - least) / step if step > 0 else 0
            if not 0.5 < cells < 2**31 or abs(cells - round(cells)) > 1e-3:
                raise InputError(
                    f"Grid.{name} is {getattr(self, name)}, expected (least, greatest, cell size) "
                    "that make a whole number of cells"
                )
            object.__setattr__(self, name, (least, greatest, step))

    @property
    def shape(self) -> tuple[int, int, int]:
        """Cells along z, y and x: BEVPoolV3's `d`, `h` and `w`."""
        d, h, w = (
            round((greatest - least) / step) for least, greatest, step in (self.z, self.y, self.x)
        )
        return d, h, w


class Ranks(NamedTuple):
    """BEVPoolV3's inputs of these names, for `depth` `[B, N, D, H, W]` and `feat` `[B, N, H, W, C]`."""

    ranks_depth: NDArray[np.int32]
    ranks_feat: NDArray[np.int32]
    ranks_bev: NDArray[np.int32]


def _numbers(
    name: str, value: ArrayLike, shape: tuple[int, ...] | None = None
) -> NDArray[np.float64]:
    """`value` as finite floats, broadcast to `shape`."""
    try:
        array = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} is not an array of numbers") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} has a value that is not finite")
    try:
        return array if shape is None else np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(
            f"{name} has shape {list(array.shape)}, expected {list(shape or ())}"
        ) from None


def _size(name: str, value: tuple[int, int]) -> tuple[int, int]:
    height, width = _numbers(name, value, (2,)).tolist()
    if min(height, width) < 1 or height % 1 or width % 1:
        raise InputError(f"{name} is {value}, expected a positive (height, width) in pixels")
    return int(height), int(width)


def camera_ranks(
    cam2img: ArrayLike,
    cam2ego: ArrayLike,
    *,
    input_size: tuple[int, int],
    feature_size: tuple[int, int],
    depths: ArrayLike,
    grid: Grid,
    scale: ArrayLike = 1.0,
    crop: ArrayLike = (0, 0),
    edge: Literal["floor", "truncate"] = "floor",
) -> Ranks:
    """Find the cell of every depth of every feature pixel, and return the ranks of those on the grid.

    As in Lift-Splat-Shoot, feature pixels are spread evenly from the first to the last pixel of the input.
    Ranks come in the order of `depth`; BEVPoolV3 needs no sorting.

    Args:
        cam2img: Intrinsics of the original images, `[N, 3, 3]` or `[B, N, 3, 3]`.
        cam2ego: Each camera's pose in the grid's frame, `[N, 4, 4]` or `[B, N, 4, 4]`.
        input_size: (height, width) of the network's input, after scaling and cropping.
        feature_size: (height, width) of the feature map.
        depths: The depth of each bin along the optical axis, in metres, such as `np.arange(1, 60)`.
        grid: The grid.
        scale: The factor by which the images were resized: one, or one for each camera.
        crop: (left, top) pixels cut from the resized images: one pair, or one for each camera.
        edge: With "floor", a cell holds `least + i*size <= p < least + (i+1)*size`. BEVDet uses
            "truncate", toward zero, which also puts points up to one cell below the least into cell 0.
            Weights trained there expect that.

    Raises:
        InputError: An argument is malformed, or the frustum or the grid has more than 2^31 elements.
    """
    intrinsics, poses = _numbers("cam2img", cam2img), _numbers("cam2ego", cam2ego)
    if intrinsics.ndim not in (3, 4) or intrinsics.shape[-2:] != (3, 3):
        raise InputError(
            f"cam2img has shape {list(intrinsics.shape)}, expected [N, 3, 3] or [B, N, 3, 3]"
        )
    rig = intrinsics.shape[:-2]
    if poses.shape != (*rig, 4, 4):
        raise InputError(f"cam2ego has shape {list(poses.shape)}, expected {[*rig, 4, 4]}")
    for name, matrices in (("cam2img", intrinsics), ("cam2ego", poses)):
        if not np.allclose(matrices[..., -1, :], np.eye(matrices.shape[-1])[-1], atol=1e-4):
            raise InputError(f"the last row of {name} is not (0, ..., 0, 1); is it transposed?")
    if (np.linalg.det(intrinsics) == 0).any():
        raise InputError("cam2img has a matrix that cannot be inverted")
    scales, crops, bins = (
        _numbers("scale", scale, rig),
        _numbers("crop", crop, (*rig, 2)),
        _numbers("depths", depths),
    )
    if (scales <= 0).any():
        raise InputError("scale must be above 0")
    if bins.ndim != 1 or (bins <= 0).any() or (np.diff(bins) <= 0).any():
        raise InputError(
            "depths must list each bin's depth, rising and above 0, such as np.arange(1, 60)"
        )
    if edge not in ("floor", "truncate"):
        raise InputError(f"edge is {edge!r}, expected 'floor' or 'truncate'")
    (height, width), (rows, columns) = (
        _size("input_size", input_size),
        _size("feature_size", feature_size),
    )
    pixels, cells = rows * columns, math.prod(grid.shape)
    if max(math.prod(rig) * max(len(bins), 1) * pixels, math.prod(rig[:-1]) * cells) > 2**31:
        raise InputError(
            "the frustum or the grid has more than 2^31 elements, which int32 ranks cannot number"
        )

    image = np.stack(
        np.meshgrid(np.linspace(0, width - 1, columns), np.linspace(0, height - 1, rows))
    ).reshape(2, -1)
    found = [np.empty((3, 0), np.int32)]
    for number, camera in enumerate(np.ndindex(rig)):
        original = np.vstack([(image + crops[camera][:, None]) / scales[camera], np.ones(pixels)])
        rays = poses[camera][:3, :3] @ np.linalg.solve(intrinsics[camera], original)
        inside, cell = (
            np.ones((len(bins), pixels), bool),
            np.full((len(bins), pixels), float(number // rig[-1])),
        )
        for axis, (least, _, step), count in zip(
            (2, 1, 0), (grid.z, grid.y, grid.x), grid.shape, strict=True
        ):
            position = (np.outer(bins, rays[axis]) + poses[camera][axis, 3] - least) / step
            index = np.floor(position) if edge == "floor" else np.trunc(position)
            inside &= (index >= 0) & (index < count)
            cell = cell * count + index
        kept = np.flatnonzero(inside)
        ranks = (kept + number * inside.size, kept % pixels + number * pixels, cell.ravel()[kept])
        found.append(np.array(ranks, np.int32))
    return Ranks(*np.concatenate(found, axis=1))
