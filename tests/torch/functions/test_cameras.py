"""`camera_ranks` on tensors, against the one in float64 NumPy."""

import numpy as np
import pytest

import onnx_bev
from onnx_bev import geometry
from tests.support import assert_same, stock
from tests.test_geometry import AHEAD, RIG

torch = pytest.importorskip("torch")
bev = onnx_bev.torch
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def settings(rows="y", edge="floor"):
    grid = geometry.Grid(x=(-20, 20, 0.8), y=(-12, 12, 0.5), z=(-2, 2, 2), rows=rows)
    return {
        "input_size": (64, 96),
        "feature_size": (8, 12),
        "depths": np.arange(1, 30),
        "grid": grid,
        "edge": edge,
    }


def rig(seed, *shape):
    """Intrinsics with some skew and turn, poses, scales and crops."""
    rng = np.random.default_rng(seed)
    cam2img = np.array([[150.0, 0, 100], [0, 140, 70], [0, 0, 1]]) + rng.uniform(
        -9, 9, (*shape, 3, 3)
    ) * [[1], [1], [0]]
    yaw = rng.uniform(0, 7, shape)
    turns = np.tile(np.eye(4), (*shape, 1, 1))
    turns[..., :2, :2] = np.moveaxis(
        [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]], (0, 1), (-2, -1)
    )
    turns[..., :3, 3] = rng.uniform(-1, 1, (*shape, 3))
    arrays = cam2img, turns @ AHEAD, rng.uniform(0.4, 0.6, shape), rng.uniform(0, 9, (*shape, 2))
    return tuple(torch.tensor(array, dtype=torch.float32) for array in arrays)


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
@pytest.mark.parametrize(("rows", "edge"), [("y", "floor"), ("x", "truncate")])
def test_the_same_ranks(shape, rows, edge):
    cam2img, cam2ego, scale, crop = rig(0, *shape)
    found, expected = (
        set(
            map(
                tuple,
                np.column_stack(
                    function(cam2img, cam2ego, scale=scale, crop=crop, **settings(rows, edge))
                ).tolist(),
            )
        )
        for function in (bev.camera_ranks, geometry.camera_ranks)
    )
    assert len(expected) > 1000 and len(found ^ expected) <= 2


def test_the_worked_example_and_a_bad_matrix():
    arguments = RIG | {name: torch.tensor(np.array(RIG[name])) for name in ("cam2img", "cam2ego")}
    assert_same(bev.camera_ranks(**arguments), geometry.camera_ranks(**RIG))
    with pytest.raises(onnx_bev.InputError, match="is it transposed"):
        bev.camera_ranks(**arguments | {"cam2img": arguments["cam2img"].mT})


@pytest.mark.parametrize("dynamo", [False, True])
def test_the_calibration_is_an_input(dynamo, tmp_path):
    depth, feat = torch.rand(2, 3, 29, 8, 12), torch.rand(2, 3, 8, 12, 4)

    def lift(cam2img, cam2ego, scale, crop):
        ranks = bev.camera_ranks(cam2img, cam2ego, scale=scale, crop=crop, **settings())
        return bev.bev_pool_v3(depth, feat, *ranks, (2, 2, 48, 50, 4))

    bev.export(lift, [rig(1, 2, 3), rig(2, 2, 3)], tmp_path / "m.onnx", dynamo=dynamo)
    feed = dict(
        zip(("cam2img", "cam2ego", "scale", "crop"), (x.numpy() for x in rig(3, 2, 3)), strict=True)
    )
    for session in (
        onnx_bev.InferenceSession(tmp_path / "m.onnx"),
        stock(onnx_bev.lower(tmp_path / "m.onnx")),
    ):
        assert_same(session.run(None, feed), [lift(*rig(3, 2, 3))])


def test_the_default_edge_is_that_of_the_published_view_transformers():
    arguments = {name: value for name, value in RIG.items() if name != "edge"}
    for name in ("cam2img", "cam2ego"):
        arguments[name] = torch.tensor(np.float32(arguments[name]))
    assert bev.camera_ranks(**arguments)[2].tolist() == [4, 4, 1, 5, 2]
