"""The networks in models/: PyTorch, our session and the lowered file agree."""

import numpy as np
import onnx
import pytest

import onnx_bev
from models import small_models
from onnx_bev import streets
from onnx_bev._cli.main import main
from onnx_bev._demo import scenes
from onnx_bev.frames._readers.bins import read_bin
from tests.support import ROOT, SHARED, assert_same, needs_shared, stock

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def sessions(path):
    onnx_bev.check_model(path)
    assert "random weights" in onnx.load(path).doc_string
    return onnx_bev.InferenceSession(path), stock(onnx_bev.lower(path), threads=2)


@pytest.mark.parametrize(
    "real", [False, pytest.param(True, marks=needs_shared)], ids=["generated", "nuScenes"]
)
def test_camera_network(real, tmp_path):
    from models import bevdet

    network, images = bevdet.build(
        scenes.read(SHARED / "data/nuscenes") if real else streets.generate(1)
    )
    bevdet.export(network, images, tmp_path / "bevdet.onnx")
    expected = [output.numpy() for output in network(images)]
    assert expected[1].std() > 0.1
    for session in sessions(tmp_path / "bevdet.onnx"):
        assert_same(session.run(None, {"images": images.numpy()}), expected)


def by_position(results):
    """Two boxes whose scores differ by rounding may swap places."""
    order = np.lexsort(np.round(results[0][:, :2], 2).T)
    return [result[order] for result in results]


@pytest.mark.parametrize("name", ["pillar_detector", "set_abstraction"])
@pytest.mark.parametrize(
    ("sweep", "columns"),
    [
        (None, 4),
        pytest.param("nuscenes/lidar.pcd.bin", 5, marks=needs_shared),
    ],
)
@pytest.mark.slow
def test_lidar_network(name, sweep, columns, tmp_path):
    module = pytest.importorskip(f"models.{name}")
    path, file = (
        tmp_path / "network.onnx",
        SHARED / "data" / sweep if sweep else tmp_path / "street.bin",
    )
    if not sweep:
        xyz = streets.generate(1).points[::3]
        np.hstack([xyz, np.random.default_rng(0).random((len(xyz), 1), "f4")]).tofile(file)
    module.export(columns, path)
    network, points = module.build(columns), read_bin(file).reshape(-1, columns)
    arrange = by_position if name == "pillar_detector" else list
    for session in sessions(path):
        for cloud in (points[::7], points):
            expected = arrange([output.numpy() for output in network(torch.from_numpy(cloud))])
            assert len(expected[0]) > 5
            assert_same(arrange(session.run(None, {"points": cloud})), expected)
    assert main(["run", str(path), str(file), "-o", str(tmp_path / "out.npz")]) == 0
    assert_same(arrange(list(np.load(tmp_path / "out.npz").values())), expected)
    if name == "pillar_detector":
        assert onnx_bev.InferenceSession(path).run(None, {"points": points[:0]})[0].shape == (0, 7)


@pytest.mark.slow
def test_voxel_centerpoint(tmp_path):
    from models import voxel_centerpoint

    voxel_centerpoint.export(5, tmp_path / "network.onnx")
    network, both = voxel_centerpoint.build(5), sessions(tmp_path / "network.onnx")
    cloud = np.pad(streets.generate(1).points[::3], [(0, 0), (0, 2)])
    if SHARED.is_dir():
        cloud = read_bin(SHARED / "data/nuscenes/lidar.pcd.bin").reshape(-1, 5)
    expected = by_position([output.numpy() for output in network(torch.from_numpy(cloud))])
    assert len(expected[0]) > 20
    for session in both:
        assert_same(by_position(session.run(None, {"points": cloud})), expected)


def test_committed_small_models_are_current():
    for name, model in small_models.build().items():
        assert onnx.load(ROOT / f"models/{name}.onnx") == model, "run `make docs`"
