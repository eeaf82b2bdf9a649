import json

import numpy as np
import onnx
import pytest

from onnx_bev import InputError
from onnx_bev.geometry import Grid, Ranks, camera_ranks, intervals
from tests.support import SHARED, needs_shared

# One camera at the origin that looks along +x; its three pixels look left, ahead and right.
AHEAD = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
RIG = {
    "cam2img": [[[2, 0, 1], [0, 2, 0], [0, 0, 1]]],
    "cam2ego": [AHEAD],
    "input_size": (1, 3),
    "feature_size": (1, 3),
    "depths": [1.5, 2.5],
    "grid": Grid(x=(0, 3, 1), y=(-1, 1, 1), z=(-1, 1, 2)),
    "edge": "floor",
}


def listed(**changes):
    return [ranks.tolist() for ranks in camera_ranks(**{**RIG, **changes})]


def test_worked_example_and_the_two_edges():
    # At 1.5 m the pixels are at y = 0.75, 0 and -0.75; at 2.5 m at y = 1.25, 0 and -1.25.
    assert listed() == [[0, 1, 2, 4], [0, 1, 2, 1], [4, 4, 1, 5]]
    assert listed(edge="truncate") == [[0, 1, 2, 4, 5], [0, 1, 2, 1, 2], [4, 4, 1, 5, 2]]


def test_the_default_edge_is_that_of_the_published_view_transformers():
    ranks = camera_ranks(**{name: value for name, value in RIG.items() if name != "edge"})
    assert ranks.ranks_bev.tolist() == [4, 4, 1, 5, 2]  # y = -1.25 is in the first row


def test_bevfusions_grid_has_x_in_the_rows():
    grid = Grid(x=(0, 3, 1), y=(-1, 1, 1), z=(-1, 1, 2), rows="x")
    cells = listed(grid=grid)[2]
    assert (grid.shape, cells) == ((1, 3, 2), [3, 3, 2, 5])
    assert grid.coordinates([*cells[2:], 9]).tolist() == [[1, 0, 0, 0], [2, 1, 0, 0], [1, 1, 0, 1]]


def test_intervals():
    ranks = camera_ranks(**RIG)
    found = [array.tolist() for array in intervals(ranks)]
    assert found == [[2, 0, 1, 4], [2, 0, 1, 1], [1, 4, 4, 5], [0, 1, 3], [1, 2, 1]]
    padded = intervals(ranks, pad_to=(6, 4))
    assert [array.tolist() for array in padded[2:]] == [
        [1, 4, 4, 5, 0, 0],
        [0, 1, 3, 0],
        [1, 2, 1, 0],
    ]
    assert {array.dtype.name for array in padded} == {"int32"}
    with pytest.raises(InputError, match="there are 4 ranks and 3 intervals"):
        intervals(ranks, pad_to=(3, 9))
    with pytest.raises(InputError, match="one length"):
        intervals(Ranks([0], [0], [0, 1]))


def test_scale_and_crop_undo_a_larger_image():
    assert listed(cam2img=[[[4, 0, 8], [0, 4, 20], [0, 0, 1]]], scale=0.5, crop=(3, 10)) == listed()


def test_batch_items_get_their_own_ranks():
    ranks = listed(cam2img=[RIG["cam2img"]] * 2, cam2ego=[[AHEAD]] * 2)
    assert ranks == [
        first + [rank + size for rank in first]
        for first, size in zip(listed(), (6, 3, 6), strict=True)
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cam2img": np.eye(3)}, "cam2img has shape"),
        ({"cam2img": np.transpose(RIG["cam2img"], (0, 2, 1))}, "transposed"),
        ({"cam2img": [np.diag([0, 1, 1])]}, "inverted"),
        ({"cam2ego": [AHEAD * np.nan]}, "not finite"),
        ({"depths": (1, 60, 1)}, "each bin's depth"),
        ({"scale": [1, 1]}, "scale has shape"),
        ({"edge": "round"}, "'floor' or 'truncate'"),
        ({"feature_size": (10**5, 10**5)}, r"2\^31"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(InputError, match=message):
        listed(**changes)


@pytest.mark.parametrize("axis", [(0, 1, 0), (1, 0, 1), (0, 1, 0.3), (0, 1)])
def test_bad_grids(axis):
    with pytest.raises(InputError, match=r"Grid\.y"):
        Grid((0, 1, 1), axis, (0, 1, 1))


@needs_shared
def test_the_recorded_rig_gives_the_stored_ranks():
    cameras = json.loads((SHARED / "data/nuscenes/scene.json").read_bytes())["cameras"]
    ranks = camera_ranks(
        *([camera[key] for camera in cameras] for key in ("cam2img", "cam2ego")),
        input_size=(256, 704),
        feature_size=(16, 44),
        depths=np.arange(1, 60),
        grid=Grid((-51.2, 51.2, 0.8), (-51.2, 51.2, 0.8), (-5, 3, 8)),
        scale=0.44,
        crop=(0, 140),
        edge="floor",
    )
    folder = SHARED / "cases/BEVPoolV3/nuscenes_rig/test_data_set_0"
    stored = np.stack(
        [onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"input_{i}.pb")) for i in (2, 3, 4)]
    )
    np.testing.assert_array_equal(ranks, stored[:, stored[0].argsort()])
