"""The IoU of each label with each result, in the image, on the ground and in space."""

from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev.frames._readers.kitti_labels import KittiObjects

KINDS = ("2d", "bev", "3d")


def ious(labels: KittiObjects, results: KittiObjects) -> dict[str, Array]:
    """`[labels, results]` for each of `KINDS`."""
    from onnx_bev import functional  # slow, and no reader needs it

    shared_pixels = _shared_pixels(labels.rectangles, results.rectangles)
    shared_ground = functional.boxes_overlap_bev(_footprints(labels), _footprints(results))
    shared_space = shared_ground * _shared_length(_heights(labels), _heights(results))
    both = (labels, results)
    return {
        "2d": _iou(shared_pixels, *(_areas(item.rectangles) for item in both)),
        "bev": _iou(shared_ground, *(item.sizes[:, 1:].prod(axis=1) for item in both)),
        "3d": _iou(shared_space, *(item.sizes.prod(axis=1) for item in both)),
    }


def share_in_dont_care(labels: KittiObjects, results: KittiObjects) -> Array:
    """For each result, the greatest share of its 2-D box that lies in one DontCare region."""
    regions = labels.rectangles[labels.names == "DontCare"]
    shared = _shared_pixels(regions, results.rectangles).max(axis=0, initial=0)
    return _ratio(shared, _areas(results.rectangles))


def _footprints(objects: KittiObjects) -> Array:
    """In the plane of x and z. KITTI's rotation turns x away from z, which is a negative yaw."""
    x, _, z = objects.bottoms.T
    _, width, length = objects.sizes.T
    return np.column_stack([x, z, length, width, -objects.rotations]).astype(np.float32)


def _heights(objects: KittiObjects) -> Array:
    """The least and the greatest y. It points down, so the bottom has the greatest."""
    bottom = objects.bottoms[:, 1]
    return np.column_stack([bottom - objects.sizes[:, 0], bottom])


def _shared_length(first: Array, second: Array) -> Array:
    """`[N, M]`, for the intervals `[N, 2]` and `[M, 2]`."""
    starts = np.maximum.outer(first[:, 0], second[:, 0])
    return (np.minimum.outer(first[:, 1], second[:, 1]) - starts).clip(min=0)


def _shared_pixels(first: Array, second: Array) -> Array:
    across = _shared_length(first[:, 0::2], second[:, 0::2])
    return across * _shared_length(first[:, 1::2], second[:, 1::2])


def _areas(rectangles: Array) -> Array:
    return (rectangles[:, 2:] - rectangles[:, :2]).prod(axis=1)


def _iou(shared: Array, first_sizes: Array, second_sizes: Array) -> Array:
    return _ratio(shared, np.add.outer(first_sizes, second_sizes) - shared)


def _ratio(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.zeros(part.shape), where=part > 0)
