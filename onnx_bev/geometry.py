"""From camera calibration and a grid to the index arrays of BEV pooling; see docs/exporting.md."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnx_bev._errors import InputError

__all__ = ["Grid", "Intervals", "Ranks", "camera_ranks", "intervals"]

_Axis = tuple[float, float, float]
_Floats = NDArray[np.float64]
_Ints = NDArray[np.int32]


@dataclass(frozen=True)
class Grid:
    """A bird's-eye grid.

    Args:
        x: (least, greatest, cell size) in metres, as in BEVDet's `grid_config`.
        y: The same along y.
        z: The same along z.
        rows: The axis that the rows follow: "y" in BEVDet, and "x" in BEVFusion.

    Raises:
        InputError: An axis does not make a whole number of cells.
    """

    x: _Axis
    y: _Axis
    z: _Axis
    rows: Literal["x", "y"] = "y"

    def __post_init__(self) -> None:
        if self.rows not in ("x", "y"):
            raise InputError(f"Grid.rows is {self.rows!r}, expected 'x' or 'y'")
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
    def _axis_names(self) -> str:
        return "zyx" if self.rows == "y" else "zxy"

    @property
    def shape(self) -> tuple[int, int, int]:
        """The cells along z, the rows and the columns: BEVPoolV3's `d`, `h` and `w`."""
        axes = (getattr(self, name) for name in self._axis_names)
        d, h, w = (round((greatest - least) / step) for least, greatest, step in axes)
        return d, h, w

    def coordinates(self, ranks_bev: ArrayLike) -> _Ints:
        """Turn cell numbers into the coordinates that BEVFusion's pooling takes.

        Args:
            ranks_bev: `[P]` cells, as `camera_ranks` numbers them.

        Returns:
            `[P, 4]`: each cell's row, column, level along z, and frame of the batch.

        Raises:
            InputError: `ranks_bev` is not a vector of cell numbers.
        """
        d, h, w = self.shape
        cells = _indices("ranks_bev", ranks_bev).astype(np.int64)
        parts = [cells // w % h, cells % w, cells // (h * w) % d, cells // (d * h * w)]
        return np.stack(parts, axis=1).astype(np.int32)


class Ranks(NamedTuple):
    """BEVPoolV3's index inputs, for `depth` `[B, N, D, H, W]` and `feat` `[B, N, H, W, C]`.

    Args:
        ranks_depth: `[P]`, each point's element of the flattened `depth`.
        ranks_feat: `[P]`, each point's row of `feat`.
        ranks_bev: `[P]`, each point's cell of the flattened grid.
    """

    ranks_depth: _Ints
    ranks_feat: _Ints
    ranks_bev: _Ints


class Intervals(NamedTuple):
    """The index inputs of BEVDet's pooling node, in its order. The ranks are sorted by cell.

    Args:
        ranks_depth: As in `Ranks`.
        ranks_feat: As in `Ranks`.
        ranks_bev: As in `Ranks`.
        interval_starts: Where each cell's points start.
        interval_lengths: How many points each cell has.
    """

    ranks_depth: _Ints
    ranks_feat: _Ints
    ranks_bev: _Ints
    interval_starts: _Ints
    interval_lengths: _Ints


def intervals(ranks: Ranks, *, pad_to: tuple[int, int] | None = None) -> Intervals:
    """Sort ranks by cell and find each cell's run, for a file from BEVDet's or a like exporter.

    Args:
        ranks: From `camera_ranks`.
        pad_to: The (ranks, intervals) that a file with fixed sizes takes. Padding has no effect.

    Returns:
        The five index inputs of such a file.

    Raises:
        InputError: The ranks are malformed, or there are more than `pad_to` allows.
    """
    arrays = [_indices(name, array) for name, array in zip(Ranks._fields, ranks, strict=False)]
    if len(ranks) != 3 or len({len(array) for array in arrays}) != 1:
        raise InputError("ranks must be three vectors of one length")
    order = np.argsort(arrays[2], kind="stable")
    arrays = [array[order] for array in arrays]
    _, starts, lengths = np.unique(arrays[2], return_index=True, return_counts=True)

    points, runs = (len(order), len(starts)) if pad_to is None else _size("pad_to", pad_to)
    if points < len(order) or runs < len(starts) or max(points, runs) > 2**31:
        raise InputError(
            f"pad_to is {pad_to}, but there are {len(order)} ranks and {len(starts)} intervals, "
            "and it cannot exceed 2^31"
        )
    padded = [np.pad(array, (0, points - len(array))) for array in arrays]
    padded += [
        np.pad(array.astype(np.int32), (0, runs - len(array))) for array in (starts, lengths)
    ]
    return Intervals(*padded)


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
    edge: Literal["floor", "truncate"] = "truncate",
) -> Ranks:
    """Find the cell of every depth of every feature pixel.

    As in Lift-Splat-Shoot, feature pixels are spread evenly from the input's first to its last.

    Args:
        cam2img: Intrinsics of the original images, `[N, 3, 3]` or `[B, N, 3, 3]`.
        cam2ego: Each camera's pose in the grid's frame, `[N, 4, 4]` or `[B, N, 4, 4]`.
        input_size: (height, width) of the network's input, after scaling and cropping.
        feature_size: (height, width) of the feature map.
        depths: Each bin's depth along the optical axis in metres, such as `np.arange(1, 60)`.
        grid: The grid.
        scale: The factor by which the images were resized: one, or one for each camera.
        crop: (left, top) pixels cut from the resized images: one pair, or one for each camera.
        edge: "truncate" rounds a position toward zero, as Lift-Splat-Shoot, BEVDet and BEVFusion
            do. That also puts points up to one cell below the least into cell 0, and weights
            trained there expect it. With "floor", cell i starts at `least + i*size`.

    Returns:
        The ranks of the points on the grid, in the order of `depth`. BEVPoolV3 needs no sorting.

    Raises:
        InputError: An argument is malformed, or the frustum or the grid exceeds 2^31 elements.
    """
    intrinsics, poses = _calibration(cam2img, cam2ego)
    rig = intrinsics.shape[:-2]
    scales, crops = _resizing(scale, crop, rig)
    bins, in_input = _frustum(rig, input_size, feature_size, depths, grid, edge)
    pixels, cells_per_frame = in_input.shape[1], math.prod(grid.shape)
    found = [np.empty((3, 0), np.int32)]
    for number, camera in enumerate(np.ndindex(rig)):
        in_original = (in_input + crops[camera][:, None]) / scales[camera]
        directions = np.linalg.solve(intrinsics[camera], np.vstack([in_original, np.ones(pixels)]))
        rays = poses[camera][:3, :3] @ directions
        points, cells = _cells_on_rays(poses[camera][:3, 3], rays, bins, grid, edge)
        frame = number // rig[-1]
        ranks = Ranks(
            ranks_depth=number * len(bins) * pixels + points,
            ranks_feat=number * pixels + points % pixels,
            ranks_bev=frame * cells_per_frame + cells,
        )
        found.append(np.array(ranks, np.int32))
    return Ranks(*np.concatenate(found, axis=1))


def _resizing(scale: ArrayLike, crop: ArrayLike, rig: tuple[int, ...]) -> tuple[_Floats, _Floats]:
    scales, crops = _numbers("scale", scale, rig), _numbers("crop", crop, (*rig, 2))
    if (scales <= 0).any():
        raise InputError("scale must be above 0")
    return scales, crops


def _frustum(
    rig: tuple[int, ...],
    input_size: tuple[int, int],
    feature_size: tuple[int, int],
    depths: ArrayLike,
    grid: Grid,
    edge: str,
) -> tuple[_Floats, _Floats]:
    """Check the settings. Returns the depths, and the feature pixels' x and y in the input."""
    if edge not in ("floor", "truncate"):
        raise InputError(f"edge is {edge!r}, expected 'floor' or 'truncate'")
    bins = _depth_bins(depths)
    height, width = _size("input_size", input_size)
    rows, columns = _size("feature_size", feature_size)
    frustum_size = math.prod(rig) * max(len(bins), 1) * rows * columns
    if max(frustum_size, math.prod(rig[:-1]) * math.prod(grid.shape)) > 2**31:
        raise InputError(
            "the frustum or the grid has more than 2^31 elements, which int32 ranks cannot number"
        )
    xs, ys = np.meshgrid(np.linspace(0, width - 1, columns), np.linspace(0, height - 1, rows))
    return bins, np.stack([xs.ravel(), ys.ravel()])


def _cells_on_rays(
    origin: _Floats, rays: _Floats, bins: _Floats, grid: Grid, edge: str
) -> tuple[NDArray, NDArray]:
    """Which of the `[bins, rays]` points lie on the grid, and the cell of each of those."""
    inside = np.ones((len(bins), rays.shape[1]), bool)
    cell = np.zeros(inside.shape)
    for name, count in zip(grid._axis_names, grid.shape, strict=True):
        axis = "xyz".index(name)
        least, _, step = getattr(grid, name)
        position = (np.outer(bins, rays[axis]) + origin[axis] - least) / step
        index = np.floor(position) if edge == "floor" else np.trunc(position)
        inside &= (index >= 0) & (index < count)
        cell = cell * count + index
    return np.flatnonzero(inside), cell[inside]


def _calibration(cam2img: ArrayLike, cam2ego: ArrayLike) -> tuple[_Floats, _Floats]:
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
    return intrinsics, poses


def _depth_bins(depths: ArrayLike) -> _Floats:
    bins = _numbers("depths", depths)
    if bins.ndim != 1 or (bins <= 0).any() or (np.diff(bins) <= 0).any():
        raise InputError(
            "depths must list each bin's depth, rising and above 0, such as np.arange(1, 60)"
        )
    return bins


def _numbers(name: str, value: ArrayLike, shape: tuple[int, ...] | None = None) -> _Floats:
    """`value` as finite floats, broadcast to `shape`."""
    try:
        array = np.asarray(value, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} is not an array of numbers") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} has a value that is not finite")
    try:
        return array if shape is None else np.broadcast_to(array, shape)
    except ValueError:
        found, expected = list(array.shape), list(shape or ())
        raise InputError(f"{name} has shape {found}, expected {expected}") from None


def _indices(name: str, value: ArrayLike) -> _Ints:
    array = _numbers(name, value)
    if array.ndim != 1 or ((array < 0) | (array >= 2**31) | (array % 1 != 0)).any():
        raise InputError(f"{name} must be a vector of whole numbers from 0 to 2^31 - 1")
    return array.astype(np.int32)


def _size(name: str, value: tuple[int, int]) -> tuple[int, int]:
    first, second = _numbers(name, value, (2,)).tolist()
    if min(first, second) < 1 or first % 1 or second % 1:
        raise InputError(f"{name} is {value}, expected two positive whole numbers")
    return int(first), int(second)
