"""A `.bin` file's width, from its values."""

import numpy as np
import pytest

from onnx_bev.frames._points.widths import likely_width
from tests.frames.support import stored, variations
from tests.support import SHARED, needs_shared

KINDS = ["positions", "KITTI", "nuScenes", "Lyft", "Waymo", "colours", "radar"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_width_is_found_whichever_is_assumed(kind):
    points = stored(kind)
    for rows in (points, np.random.default_rng(0).permutation(points)[:840]):
        found = [likely_width(rows.ravel(), assumed) for assumed in range(3, 11)]
        assert found == [points.shape[1]] * 8


@pytest.mark.parametrize("kind", KINDS)
def test_the_right_width_is_never_questioned(kind):
    for rows in variations(stored(kind)):
        assert likely_width(rows.ravel(), rows.shape[1]) == rows.shape[1]


def test_values_that_show_nothing_keep_the_assumed_width():
    for values in (np.random.default_rng(0).random(6000), np.zeros(6000), np.arange(6000)):
        assert [likely_width(values, assumed) for assumed in (3, 4, 5)] == [3, 4, 5]


@needs_shared
@pytest.mark.parametrize(
    ("file", "width"), [("kitti/000008.bin", 4), ("nuscenes/lidar.pcd.bin", 5)]
)
def test_recorded_sweeps(file, width):
    points = np.fromfile(SHARED / "data" / file, "f4").reshape(-1, width)[:16800]
    assert {likely_width(points.ravel(), assumed) for assumed in range(3, 9)} == {width}
    for rows in (*variations(points), *variations(points[:, :3])):
        assert likely_width(rows.ravel(), rows.shape[1]) == rows.shape[1]
