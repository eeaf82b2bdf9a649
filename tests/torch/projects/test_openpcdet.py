"""Our side of OpenPCDet, without it: the pipeline, and what is refused. tests/upstream has the rest."""

import dataclasses
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import onnx_bev

torch = pytest.importorskip("torch")
EasyDict = pytest.importorskip("easydict").EasyDict

from onnx_bev.torch._projects.openpcdet import configs, data_sets  # noqa: E402
from onnx_bev.torch._projects.openpcdet import detector as openpcdet  # noqa: E402

VOXELS = {
    "NAME": "transform_points_to_voxels",
    "VOXEL_SIZE": [1, 1, 2],
    "MAX_POINTS_PER_VOXEL": 2,
    "MAX_NUMBER_OF_VOXELS": {"train": 1, "test": 9},
}


def config(steps=(VOXELS,), **model):
    encoding = {
        "encoding_type": "absolute_coordinates_encoding",
        "src_feature_list": ["x", "y", "z", "intensity", "time"],
        "used_feature_list": ["x", "y", "z", "time"],
    }
    data = {
        "POINT_CLOUD_RANGE": [0, 0, -1, 4, 4, 1],
        "POINT_FEATURE_ENCODING": encoding,
        "DATA_PROCESSOR": [{"NAME": "mask_points_and_boxes_outside_range"}, *steps],
    }
    return EasyDict(DATA_CONFIG=data, MODEL=model)


class Echo(torch.nn.Module):
    def forward(self, batch):
        self.batch = batch
        return [dict.fromkeys(("pred_boxes", "pred_scores", "pred_labels"), batch["points"])], {}


@pytest.fixture
def detector():
    made = openpcdet.OpenPcDetector.__new__(openpcdet.OpenPcDetector)
    torch.nn.Module.__init__(made)
    made.network, made._data = Echo(), config().DATA_CONFIG
    made.point_format = data_sets.point_format(made._data)
    return made


def traceably(detector, points):
    return detector.run_traceably(points)


def test_the_pipeline(detector):
    """The range is of x and y alone, with its ends."""
    points = torch.tensor(
        [
            [1.5, 2, 0, 7, 1],
            [4, 4, 0, 7, 2],
            [1, 1, 9, 7, 3],
            [5, 1, 0, 7, 4],
            [1, 1, torch.nan, 7, 5],
            [1, 1, 0, 7, torch.inf],
        ]
    )
    traceably(detector, points)
    batch = detector.network.batch
    assert batch["points"].tolist() == [[0, 1.5, 2, 0, 1], [0, 4, 4, 0, 2], [0, 1, 1, 9, 3]]
    assert batch["voxels"].tolist() == [[[1.5, 2, 0, 1], [0, 0, 0, 0]]]
    assert (batch["voxel_coords"].tolist(), batch["voxel_num_points"].tolist()) == (
        [[0, 0, 2, 1]],
        [1],
    )


@pytest.mark.parametrize("points", [torch.zeros(0, 5), torch.tensor([[1.0, 1, 9, 0, 0]])])
def test_a_frame_with_no_point_in_the_grid(points, detector):
    assert [len(part) for part in traceably(detector, points)] == [0, 0, 0]
    assert len(detector.network.batch["voxels"]) == 1


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        (config([{**VOXELS, "DOUBLE_FLIP": True}]), "DOUBLE_FLIP"),
        (config([{"NAME": "remove_ground"}]), "remove_ground"),
        (config(VFE={"NAME": "ImageVFE"}), "ImageVFE"),
        (config(BACKBONE_3D={"USE_IMG": True}), "USE_IMG"),
    ],
)
def test_what_is_refused_by_name(settings, name):
    with pytest.raises(onnx_bev.InputError, match=name):
        openpcdet._refuse_what_we_lack(settings)


def data_config(columns, **settings):
    data = config().DATA_CONFIG
    data.POINT_FEATURE_ENCODING.update(src_feature_list=columns, used_feature_list=columns[:4])
    return EasyDict({**data, **settings})


WAYMO = ["x", "y", "z", "intensity", "elongation"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"DATASET": "KittiDataset"}, [1, 2, 3, 20, 0.5]),
        ({"DATASET": "WaymoDataset"}, [1, 2, 3, 1, 0.5]),
        ({"DATASET": "ActiveWaymoDataset", "POINTS_TANH_DIM": [3, 4]}, [1, 2, 3, 1, 0.462117]),
        ({"DATASET": "WaymoDataset", "POINTS_TANH_DIM": []}, [1, 2, 3, 20, 0.5]),
        ({"SHIFT_COOR": [0, 0, 1.5]}, [1, 2, 4.5, 20, 0.5]),
    ],
)
def test_what_a_data_set_does_to_a_sweep(settings, expected):
    loaded = data_sets.load(data_config(WAYMO, **settings), torch.tensor([[1, 2, 3, 20, 0.5]]))
    assert loaded[0].tolist() == pytest.approx(expected)


def test_a_shift_comes_off_the_boxes_and_the_grid(detector):
    detector._data.SHIFT_COOR = [0, 0, 1.5]
    detector.point_format = data_sets.point_format(detector._data)
    assert detector.grid_range == [0, 0, -2.5, 4, 4, -0.5]
    boxes, _, _ = traceably(detector, torch.tensor([[1, 2, -2.0, 0, 0]]))
    assert detector.network.batch["points"].tolist() == [[0, 1, 2, -0.5, 0]]
    assert boxes.tolist() == [[0, 1, 0.5, -0.5, 0]]  # they are those points, less 1.5 in column 3


@pytest.mark.parametrize(
    ("class_name", "columns", "data_set", "age"),
    [
        ("NuScenesDataset", [*WAYMO[:4], "timestamp"], "nuScenes", "timestamp"),
        ("WaymoDataset", WAYMO, "Waymo", None),
        ("CustomDataset", [*WAYMO[:4], "timestamp"], None, None),
        ("KittiDataset", ["x", "y", "z", "rcs", "time"], None, None),
    ],
)
def test_which_data_set_a_config_is_for(class_name, columns, data_set, age):
    found = data_sets.point_format(data_config(columns, DATASET=class_name))
    assert (found.data_set, found.age_column, found.unused_columns) == (data_set, age, columns[4:])


@pytest.mark.parametrize(
    ("class_name", "settings", "sweeps", "crops"),
    [
        ("NuScenesDataset", {"MAX_SWEEPS": 10}, 10, True),
        ("WaymoDataset", {"SEQUENCE_CONFIG": {"ENABLED": True, "SAMPLE_OFFSET": [-3, 0]}}, 4, True),
        ("WaymoDataset", {"SEQUENCE_CONFIG": {"ENABLED": False}}, 1, True),
        ("KittiDataset", {"FOV_POINTS_ONLY": False}, 1, False),
    ],
)
def test_how_a_config_joins_and_crops(class_name, settings, sweeps, crops):
    found = data_sets.point_format(data_config(WAYMO, DATASET=class_name, **settings))
    assert (found.sweeps, found.crops_to_camera) == (sweeps, crops)


def test_a_base_config_is_found_in_the_current_folder_then_near_the_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = "cfgs/base.yaml", tmp_path / "mine/cfgs/models/a.yaml", tmp_path / "checkout"
    (tmp_path / "started").mkdir()
    monkeypatch.chdir("started")
    with pytest.raises(onnx_bev.InputError, match="start in the folder"):
        configs._base_config(*arguments)
    for folder in ("checkout/tools", "mine", "started"):
        (tmp_path / folder / "cfgs").mkdir(parents=True)
        (tmp_path / folder / "cfgs/base.yaml").write_text(folder)
        assert configs._base_config(*arguments).read_text() == folder


def test_a_config_with_a_target_data_set_is_exported_for_that():
    config = pytest.importorskip("easydict").EasyDict(CLASS_NAMES=["Vehicle"], DATA_CONFIG={})
    config.DATA_CONFIG_TAR = {"CLASS_NAMES": ["Car"], "SHIFT_COOR": [0, 0, 1.6]}
    config = configs._on_the_test_set(config)
    assert (config.CLASS_NAMES, config.DATA_CONFIG.SHIFT_COOR) == (["Car"], [0, 0, 1.6])


def test_labels_start_at_one(monkeypatch):
    """OpenPCDet's heads add 1 to the best class's place, and keep 0 for the background."""
    for name in ("pcdet", "pcdet.config", "pcdet.datasets", "pcdet.models"):
        monkeypatch.setitem(sys.modules, name, mock.MagicMock())
    sys.modules["pcdet.models"].build_network.return_value = Echo()
    settings = EasyDict({**config(), "CLASS_NAMES": ["Car", 7]})
    assert openpcdet.OpenPcDetector(settings).classes == {1: "Car", 2: "7"}


def test_an_age_that_is_a_ring_or_below_zero_is_refused(detector, tmp_path):
    detector.point_format = dataclasses.replace(detector.point_format, age_column="time")
    examples = [(torch.rand(count, 5),) for count in (5, 9)]
    onnx_bev.torch.export(
        detector.run_traceably, examples, tmp_path / "m.onnx", dynamo=False, input_names=["points"]
    )
    session = onnx_bev.InferenceSession(tmp_path / "m.onnx")
    for age in (-0.1, 31):
        points = torch.tensor([[1, 1, 0, 0, age]])
        with pytest.raises(onnx_bev.InputError, match=r"column 5 .* must be each point's age"):
            detector.run_traceably(points)
        with pytest.raises(onnx_bev.InputError, match="from 0 to 5 seconds"):
            session.run(None, {"points": points.float().numpy()})


class Loading:
    """A data set's class, as a fork might have it."""

    def __init__(self, data, classes, training, root_path, logger):
        self.root, self.change = root_path, data.get("CHANGE", lambda points: points)
        self.kitti_infos = []

    def __getitem__(self, index):
        file = self.root / "velodyne" / self.kitti_infos[index]["point_cloud"]["lidar_idx"]
        assert file.exists()
        return self.prepare_data({"points": self.change(np.fromfile(file, "f4").reshape(-1, 5))})


def loader(monkeypatch, **settings):
    package = SimpleNamespace(datasets=SimpleNamespace(__all__={"Own": Loading}))
    monkeypatch.setitem(sys.modules, "pcdet", package)
    data = data_config(WAYMO, DATASET="Own", **settings)
    return data_sets.upstream_loader(EasyDict(DATA_CONFIG=data, CLASS_NAMES=[]))


@pytest.mark.parametrize("change", [lambda x: x, lambda x: x + np.float32([0, 0, 2, 0, 0])])
def test_the_reference_shifts_once_whether_or_not_the_class_does(change, monkeypatch):
    load = loader(monkeypatch, SHIFT_COOR=[0, 0, 2], CHANGE=change)
    assert load(torch.ones(1, 5)).tolist() == [[1, 1, 3, 1, 1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x / np.float32([1, 1, 1, 255, 1]), "changes 'intensity' as"),
        (lambda x: x[np.abs(x[:, :2]).max(1) > 1], "drops or adds points"),
    ],
)
def test_a_class_that_changes_the_points_otherwise_is_refused(change, message, monkeypatch):
    with pytest.raises(onnx_bev.InputError, match=message):
        loader(monkeypatch, CHANGE=change)


def test_a_class_that_needs_other_files_is_not_run(monkeypatch):
    assert loader(monkeypatch, CHANGE=lambda x: open("absent/poses.txt")) is None  # noqa: SIM115
