"""Generated streets: the lidar, the cameras and the labels show the same things."""

import numpy as np
import pytest

import onnx_bev
from onnx_bev import frames, functional, streets


def points_in(box, points, margin):
    local = (points[:, 0] + 1j * points[:, 1] - complex(*box[:2])) * np.exp(-1j * box[6])
    offsets = np.column_stack([local.real, local.imag, points[:, 2] - box[2]])
    return points[(abs(offsets) < box[3:6] / 2 + margin).all(axis=1)]


def test_a_seed_picks_the_street():
    first, again, other = map(streets.generate, (5, np.int64(5), 6))
    assert np.array_equal(first.points, again.points) and first.images == again.images
    assert first.images != other.images


@pytest.mark.parametrize("seed", [-1, 0.5, None, "1"])
def test_bad_seeds(seed):
    with pytest.raises(onnx_bev.InputError, match="seed is"):
        streets.generate(seed)


@pytest.mark.parametrize("seed", range(4))
def test_points_lie_on_the_visible_boxes(seed):
    scene = streets.generate(seed)
    assert len(functional.nms3d(scene.boxes, np.ones(len(scene.boxes)), 0)) == len(scene.boxes)
    above_ground = scene.points[scene.points[:, 2] > -1.85]
    for box, label in zip(scene.boxes, scene.labels, strict=True):
        assert len(points_in(box, scene.points, -0.12)) == 0
        if label >= 0:
            assert len(points_in(box, scene.points, 0.1)) >= 5
        else:
            assert len(points_in(box, above_ground, 0.1)) < 5


def test_the_calibration_takes_a_cones_points_to_its_pixels():
    colours = []
    for scene in map(streets.generate, range(4)):
        cones = scene.boxes[scene.labels == streets.CLASSES.index("traffic cone")]
        points = np.concatenate([points_in(box, scene.points, 0.05) for box in cones])
        for image, cam2img, pose in zip(scene.images, scene.cam2img, scene.cam2lidar, strict=True):
            projected = cam2img @ pose[:3, :3].T @ (points - pose[:3, 3]).T
            u, v = np.round(projected[:2] / projected[2]).astype(int)
            seen = (projected[2] > 0) & (u >= 0) & (u < image.width) & (v < image.height)
            colours += list(np.asarray(image)[v[seen], u[seen]])
    is_cone = np.array(colours)[:, 0] > 150
    assert len(colours) > 200 and is_cone.mean() > 0.8


def _cubes_at(*xs):
    return np.float32([[x, 0, 0, 1, 1, 1, 0] for x in xs]).reshape(-1, 7)


def test_what_counts_as_right():
    true_boxes = _cubes_at(0, 10, 20, 30, 40, 40.5)
    scene = streets.Scene([], None, None, None, true_boxes, np.array([0, 1, 0, -1, 0, 0]))
    # Right; the same again; of another class; too far; on a hidden object; two that are both right
    # only if the first takes the true box that it overlaps most.
    found = _cubes_at(0.5, 0, 10, 20.7, 30, 40.4, 39.8)
    assert streets.score(scene, found, [0] * 7) == {"visible": 5, "right": 3, "wrong": 3}
    assert streets.score(scene, found[3:4], [0], least_iou=0.1)["right"] == 1
    assert streets.score(scene, _cubes_at(), []) == {"visible": 5}
    with pytest.raises(onnx_bev.InputError, match="'labels' has shape"):
        streets.score(scene, found, [0])
    with pytest.raises(onnx_bev.InputError, match="'least_iou' is 0"):
        streets.score(scene, found, [0] * 7, 0)


def test_a_scene_is_a_frame():
    scene = streets.generate(1)
    assert isinstance(scene, frames.Frame) and scene.time is scene.pose is scene.path is None
    assert scene.cameras[4].image is scene.images[4]
    assert np.array_equal([camera.cam2lidar for camera in scene.cameras], scene.cam2lidar)
