"""Networks with cameras, from a checkout to results, through the tests' own project."""

import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import onnx_bev
from onnx_bev._cli.main import main
from onnx_bev.frames import Camera, Frame
from tests.frames.support import turned
from tests.support import assert_same, stock

torch = pytest.importorskip("torch")

from onnx_bev.torch._adapt.patches import Expression, Patch  # noqa: E402
from onnx_bev.torch._adapt.project import PROJECTS  # noqa: E402
from onnx_bev.torch._detectors.cameras import image_steps  # noqa: E402
from tests.tiny_project.record import PROJECT  # noqa: E402
from tests.tiny_project.support import CONFIG, checkout, export  # noqa: E402, F401

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NAMES = ["front", "back"]
SOURCE = Path("checkout/tinydet/cameras.py")
LOOKING_FORWARD = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
LIDAR2EGO = turned(1, 0, 2, np.pi / 2)


def configure(kind):
    CONFIG.write_text(
        json.dumps({"KIND": kind, "CAMERAS": NAMES, "CLASSES": ["Cone", "Barrel", "free"]})
    )
    torch.manual_seed(0)
    layers = {"features": torch.nn.Conv2d(3, 4, 4, 4), "head": torch.nn.Linear(4, 3)}
    torch.save(torch.nn.ModuleDict(layers).state_dict(), "weights.pth")


def frame(seed=0, time=0.0, scene=None):
    """Its cameras are in another order than the network's."""
    rng, cameras = np.random.default_rng(seed), []
    for name, yaw in (("back", 3.0), ("front", 0.1)):
        image = Image.fromarray(rng.integers(256, size=(45, 64, 3), dtype=np.uint8))
        cam2img = np.array([[40 + seed, 0, 32], [0, 41, 22], [0, 0, 1.0]])
        cam2ego = turned(0.3, 0.1 * seed, 1.5, yaw + 0.2 * seed) @ LOOKING_FORWARD
        cameras.append(Camera(name, image, cam2img, np.linalg.inv(LIDAR2EGO) @ cam2ego, cam2ego))
    motion = {"pose": turned(time, 0, 0, 0.3), "lidar2ego": LIDAR2EGO, "can_bus": np.full(18, seed)}
    return Frame(None, cameras, time=time, scene=scene, **motion)


def tensors(given):
    cameras = given.cameras[::-1]
    return {
        "images": np.array([camera.image for camera in cameras]),
        "cam2img": np.float32([camera.cam2img for camera in cameras]),
        "cam2frame": np.float32([camera.cam2ego for camera in cameras]),
    }


def upstream(given, *others):
    module = onnx_bev.torch.load_detector(CONFIG, "weights.pth")
    inputs = map(torch.from_numpy, [*tensors(given).values(), *others])
    return [result.numpy() for result in module(*inputs)]


def save(given, path):
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    cameras = []
    for camera in given.cameras:
        camera.image.save(path.with_name(image := f"{path.stem}_{camera.name}.png"))
        matrices = {
            "cam2img": camera.cam2img,
            "lidar2cam": np.linalg.inv(camera.cam2lidar),
            "cam2ego": camera.cam2ego,
        }
        cameras.append({"name": camera.name, "image": image, **matrices})
    motion = {
        "time": given.time,
        "ego2global": given.pose @ np.linalg.inv(LIDAR2EGO),
        "can_bus": given.can_bus,
    }
    saved = {"cameras": cameras, "lidar": {"lidar2ego": LIDAR2EGO}, **motion}
    path.write_text(json.dumps(saved, default=np.ndarray.tolist))


def test_the_file_follows_other_images_and_calibration_and_lowers():
    configure("boxes")
    assert export([frame()]).guarded == []
    expected = upstream(unseen := frame(3))
    for session in (onnx_bev.InferenceSession("out.onnx"), stock(onnx_bev.lower("out.onnx"), 1)):
        assert_same(session.run(None, tensors(unseen)), expected)
    detector = onnx_bev.Detector("out.onnx")
    found = detector(unseen)
    assert (detector.cameras, found.frame) == (NAMES, "ego")
    assert_same([found.boxes], expected[:1])


def test_the_commands(capsys):
    configure("boxes")
    for seed in (0, 1):
        save(frame(seed), f"frames/{seed}.json")
    assert main(["export", str(CONFIG), "weights.pth", "out.onnx", "frames"]) == 0
    assert "the file takes front, back, each 64 x 45" in capsys.readouterr().out
    assert (
        main(
            [
                "run",
                "out.onnx",
                "frames",
                "-o",
                "boxes",
                "--format",
                "json",
                "--picture",
                "pictures",
            ]
        )
        == 0
    )
    saved = Path("boxes/1.json").read_text()
    assert '"frame": "ego"' in saved and len(list(Path("pictures").glob("*.png"))) == 2


def test_a_fixed_rig_refuses_another_calibration(capsys):
    configure("boxes")
    export([frame()])
    save(frame(2), "frames/rig.json")
    assert main(["convert", "out.onnx", "fixed.onnx", "--fix", "frames/rig.json"]) == 0
    assert [value.name for value in onnx.load("fixed.onnx").graph.input] == ["images"]
    detector = onnx_bev.Detector("fixed.onnx")
    assert_same([detector(frame(2)).boxes], upstream(frame(2))[:1])
    assert main(["run", "fixed.onnx", "frames/rig.json"]) == 0
    with pytest.raises(onnx_bev.InputError, match="cam2img is not the one that was fixed"):
        detector(frame(1))


def test_an_occupancy_grid():
    configure("occupancy")
    assert export([frame()]).matched == 3 * 64
    grid = onnx_bev.Detector("out.onnx")(frame(3))
    np.testing.assert_array_equal(grid.cells, upstream(frame(3))[0])
    assert (grid.classes[grid.free], list(grid.cell_size)) == ("free", [3, 3, 2])
    save(frame(), "frames/0.json")
    assert (
        main(["run", "out.onnx", "frames/0.json", "-o", "cells.npz", "--picture", "cells.png"]) == 0
    )
    np.testing.assert_array_equal(np.load("cells.npz")["occupancy"], upstream(frame())[0])


def test_the_state_is_carried_within_a_scene_alone():
    configure("memory")
    export([frame(0, 0), frame(1, 0.5)])
    *_, state = upstream(frame(2), np.full(18, 2.0), np.zeros((64, 4), "f4"))
    alone, _, _, _ = upstream(frame(3), np.full(18, 3.0), 0 * state)
    following, _, _, _ = upstream(frame(3), np.full(18, 3.0), state)
    assert np.abs(alone - following).max() > 0.1

    detector = onnx_bev.Detector("out.onnx")
    for time, scene, expected in [
        (10.5, "a", following),
        (10.5, "b", alone),
        (13, "a", alone),
        (9.5, "a", alone),
    ]:
        detector.reset()
        detector(frame(2, 10, "a"))
        assert_same([detector(frame(3, time, scene)).boxes], [expected])
    assert_same([pickle.loads(pickle.dumps(detector))(frame(3, 10, "a")).boxes], [alone])

    save(frame(2, 10), "frames/0.json")
    save(frame(3, 10.5), "frames/1.json")
    assert main(["run", "out.onnx", "frames", "-o", "results"]) == 0
    with np.load("results/1.npz") as saved:
        assert sorted(saved) == ["boxes", "labels", "scores"]
        assert_same([saved["boxes"]], [following])


def test_a_swapped_colour_order_is_refused(monkeypatch):
    def swapped(*args, learn=image_steps.learn):
        return dataclasses.replace(learn(*args), colours=[0, 1, 2])

    configure("boxes")
    monkeypatch.setattr(image_steps, "learn", swapped)
    with pytest.raises(onnx_bev.Error, match="its outputs differ"):
        export([frame()])


@pytest.mark.parametrize(
    ("kind", "function", "upstreams", "planted", "message"),
    [
        ("boxes", "grid", "self.positions(intrinsics, poses)", "self.positions(intrinsics, POSES)", "do not depend on 'cam2frame'"),
        ("boxes", "grid", "self.positions(intrinsics, poses)", "self.positions(intrinsics, POSES + 0 * poses)", "other calibration, the lifted pixels' positions are off"),
        ("memory", "with_memory", "last_grid / (2 + speed.abs())", "0 * speed", "do not depend on 'last_grid'"),
        ("memory", "with_memory", "last_grid / (2 + speed.abs())", "0 * speed * last_grid", "on a frame with other images"),
    ],
)  # fmt: skip
def test_a_baked_calibration_or_a_dropped_state_is_refused(
    kind, function, upstreams, planted, message
):
    configure(kind)
    planted = planted.replace("POSES", f"torch.tensor({tensors(frame())['cam2frame'].tolist()})")
    patch = Patch(f"tinydet.cameras:Network.{function}", Expression(upstreams, planted))
    PROJECTS[-1] = dataclasses.replace(PROJECT, patches=[patch])
    with pytest.raises(onnx_bev.Error, match=message):
        export([frame()])
    assert not Path("out.onnx").exists()


def test_a_point_on_a_cells_edge_may_fall_either_way():
    """Many points lie on an edge here, and the trace puts them a hair to its other side."""
    configure("boxes")
    SOURCE.write_text(SOURCE.read_text().replace("(3.1, 6.3, 9.7)", "(3.0, 6.0, 9.0)"))
    nudge = Expression("poses[:, None, None, :3, 3]", "(poses[:, None, None, :3, 3] - 1e-5)")
    PROJECTS[-1] = dataclasses.replace(
        PROJECT, patches=[Patch("tinydet.cameras:Network.positions", nudge)]
    )
    on_edges = frame()
    on_edges.cameras[1].cam2ego = LOOKING_FORWARD
    assert export([on_edges]).largest_error < 1e-4
    found, *_ = onnx_bev.InferenceSession("out.onnx").run(None, tensors(on_edges))
    assert np.abs(found - upstream(on_edges)[0]).max() > 0.1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("scale)))", "scale)), Image.NEAREST)", "resizes with Pillow's NEAREST"),
        ("(np.float32(image)[..., ::-1]", "(np.sqrt(np.float32(image))", "changes the pixels in another way"),
        ("np.float32(image)[..., ::-1]", "np.float32(image)[::2]", "number or size in another way"),
    ],
)  # fmt: skip
def test_a_pipeline_that_the_file_cannot_follow_is_refused(old, new, cause):
    configure("boxes")
    SOURCE.write_text(SOURCE.read_text().replace(old, new))
    with pytest.raises(onnx_bev.InputError, match=cause):
        export([frame()])
