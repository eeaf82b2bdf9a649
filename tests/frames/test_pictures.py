"""Pictures, and Rerun recordings."""

import io
import os
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image, ImageDraw

from onnx_bev import InputError
from onnx_bev.frames import Camera, Detections, Frame, Occupancy, draw, open_rerun
from onnx_bev.frames._writers.captions import colour
from tests.frames.nuscenes_folder import START, write_nuscenes
from tests.frames.support import CAMERA_MOUNT, INTRINSICS, command, echo_detector, posts_at

pytestmark = pytest.mark.usefixtures("in_tmp_path")

CORNERS = np.float32([[-50, -50, 0], [50, 50, 0]]).repeat(9, axis=0)
"""With these the view is 110 m wide, around the lidar."""


def found(*boxes):
    return Detections(
        np.array(boxes, float),
        np.full(len(boxes), 0.87),
        np.zeros(len(boxes), int),
        ["car"] * len(boxes),
    )


def near(picture, column, row):
    """The brightest values within a pixel."""
    row, column = round(row), round(column)
    return tuple(np.asarray(picture)[row - 1 : row + 2, column - 1 : column + 2].max(axis=(0, 1)))


def at(picture, x, y):
    return near(picture, 512 + x * 1024 / 110, 512 - y * 1024 / 110)


def test_the_view_from_above(monkeypatch):
    texts, write = [], ImageDraw.ImageDraw.text
    monkeypatch.setattr(
        ImageDraw.ImageDraw,
        "text",
        lambda *args, **options: texts.append(args[2]) or write(*args, **options),
    )
    frame = Frame(np.vstack([CORNERS, [17, 21, 0]]), labelled=found([-20, 0, 0, 10, 4, 2, 0]))
    picture = draw(frame, found([20, 20, 0, 10, 4, 2, 0, 0, -9]))
    assert at(picture, 17, 21) == (150, 150, 150)  # a point inside the box
    assert at(picture, 15, 20) == at(picture, 23, 20) == at(picture, 20, 12) == colour(0)
    assert at(picture, 17, 19) == at(picture, 20, 10) == (0, 0, 0)
    assert min(at(picture, -25, 0)) > 150
    assert {"car 0.87", "20 m"} <= set(texts)
    assert any(near(picture, 16 + 20 * 1024 / 110, 1006)) and not any(near(picture, 210, 1008))


def with_camera(image):
    return Frame(None, [Camera("front", image, INTRINSICS, CAMERA_MOUNT)])


def test_boxes_are_drawn_where_the_camera_sees_them():
    """The image is scaled by 16. The first box's near face is 10 m ahead of the camera."""
    ahead, behind = [13, 0, 1.5, 2, 4, 2, 0], [-13, 4, 1.5, 2, 4, 2, 0]
    passing = [2, -3, 0.5, 20, 0.01, 0.01, 0]  # a rod that starts behind the camera
    picture = draw(with_camera(Image.new("RGB", (64, 48))), found(ahead, behind, passing))
    image = picture.crop((0, 1024, 1024, 1024 + 768))
    assert picture.size == (1024, 1024 + 768)
    assert (
        near(image, 512 - 640 * 0.2, 384)
        == near(image, 512 + 640 * 0.6, 384 + 640 * 0.2)
        == colour(0)
    )
    assert not np.asarray(image)[30:380, 660:].any() and not np.asarray(image)[30:, :370].any()


def test_an_image_that_cannot_be_read_is_left_out():
    def damaged():
        raise InputError("it is damaged")

    with pytest.warns(UserWarning, match="left out the camera front: it is damaged"):
        assert draw(with_camera(damaged), found([9, 0, 0, 1, 1, 1, 0])).size == (1024, 1024)


def grid():
    """Road at the greatest x and the least y, with a car on one cell of it."""
    cells = np.full((4, 2, 2), 2, np.uint8)
    cells[2:, 0, 0], cells[3, 0, 1] = 0, 1
    return Occupancy(cells, ["road", "car", "free"], 2, [-20, -10, 0, 20, 10, 2])


def test_an_occupancy_grid_shows_its_highest_cells():
    picture = draw(Frame(None), grid())
    assert picture.getpixel((900, 640)) == colour(1)
    np.testing.assert_allclose(picture.getpixel((640, 640)), np.multiply(colour(0), 0.8), atol=1)
    assert picture.getpixel((900, 400)) == picture.getpixel((900, 800)) == (0, 0, 0)
    with pytest.raises(InputError, match="beyond the 1 'classes'"):
        Occupancy(grid().cells, ["road"], 2, grid().extent)


def read_back(path):
    """For each entity and column, its value by frame."""
    from rerun.chunk import RrdReader

    values = defaultdict(dict)
    for chunk in RrdReader(path).stream():
        table = chunk.to_record_batch()
        for row in table.select(
            [name for name in table.schema.names if "time" not in name]
        ).to_pylist():
            for column, value in row.items():
                if value is not None:
                    values[chunk.entity_path, column][row.get("frame")] = value
    return values


def test_a_rerun_recording_has_each_frames_points_images_and_boxes():
    rerun = pytest.importorskip("rerun")
    echo_detector("m.onnx", sweeps=1)
    assert command(f"run m.onnx {write_nuscenes()} --min-score 12 -o drive.rrd") == 0
    values = read_back("drive.rrd")
    assert sorted(values["/lidar/points", "Points3D:positions"]) == list(range(6))
    np.testing.assert_allclose(
        values["/lidar/points", "Points3D:positions"][2][:12], posts_at(0.3), atol=1e-5
    )
    np.testing.assert_allclose(
        values["/lidar/boxes", "Boxes3D:centers"][2][0], posts_at(0.3)[11], atol=1e-5
    )
    np.testing.assert_allclose(
        values["/lidar/boxes", "Boxes3D:quaternions"][2][0],
        [0, 0, np.sin(0.15), np.cos(0.15)],
        atol=1e-6,
    )
    assert values["/lidar/boxes", "Boxes3D:half_sizes"][2][0] == [2, 1, 0.75]
    assert values["/lidar/boxes", "Boxes3D:labels"][2] == ["car 12.00", "car 13.00"]
    assert values["/lidar/labelled", "Boxes3D:labels"][2] == ["vehicle.car"]
    (jpeg,) = values["/lidar/cameras/CAM_FRONT", "EncodedImage:blob"][2]
    assert Image.open(io.BytesIO(bytes(jpeg))).size == (64, 48)
    chunks = [
        item
        for item in rerun.chunk.RrdReader("drive.rrd").stream()
        if "time" in item.timeline_names
    ]
    first = min(min(item.to_record_batch()["time"].cast("int64").to_pylist()) for item in chunks)
    assert first == START * 1000


def test_rerun_from_python_takes_grids_and_no_boxes_and_leaves_no_half_file():
    pytest.importorskip("rerun")
    with open_rerun("a.rrd") as write:
        write(Frame(CORNERS), grid())
        write(Frame(CORNERS), Detections(np.empty((0, 9)), np.empty(0), np.empty(0, int), []))
    values = read_back("a.rrd")
    assert list(values["/lidar/occupancy", "Clear:is_recursive"]) == [1]
    centres = values["/lidar/occupancy", "Points3D:positions"][0]
    assert centres == [[5, -5, 0.5], [15, -5, 0.5], [15, -5, 1.5]]
    with pytest.raises(KeyError), open_rerun("b.rrd"):
        raise KeyError
    assert os.listdir() == ["a.rrd"]
