"""Poses, which are `[4, 4]` matrices, and the corners of boxes. Quaternions are w, x, y, z."""

from __future__ import annotations

import itertools

import numpy as np
from numpy.typing import ArrayLike

from onnx_bev._opdef import Array

CORNER_SIGNS = np.array(list(itertools.product((1, -1), repeat=3)))
"""Where each corner of a box lies along its x, y and z. The first four are those of its front."""


def pose_matrix(translation: ArrayLike, quaternion: ArrayLike) -> Array:
    w, x, y, z = np.divide(quaternion, np.linalg.norm(np.asarray(quaternion)))
    cross_product = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    pose = np.eye(4)
    pose[:3, :3] += 2 * w * cross_product + 2 * cross_product @ cross_product
    pose[:3, 3] = translation
    return pose


def quaternion_of(rotation: Array) -> Array:
    """The unit quaternion of a `[3, 3]` rotation, with a w of at least 0."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation
    # Row i is the quaternion times 4 times its part i. The row of the largest part is the exactest.
    multiples = np.array(
        [
            [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
            [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
            [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
            [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
        ]
    )
    best = multiples[multiples.diagonal().argmax()]
    return best / np.copysign(np.linalg.norm(best), best[0])


def yaw_rotation(yaw: float) -> Array:
    """The `[3, 3]` rotation that turns x towards y."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def moved(positions: Array, pose: Array) -> Array:
    """Positions `[..., 3]` of a pose's own frame, in the frame that the pose is given in."""
    return positions @ pose[:3, :3].T + pose[:3, 3]


def box_corners(box: Array) -> Array:
    """`[8, 3]`, in the order of `CORNER_SIGNS`, for a box whose z is its middle."""
    return box[:3] + (CORNER_SIGNS * box[3:6] / 2) @ yaw_rotation(box[6]).T
