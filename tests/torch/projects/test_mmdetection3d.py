"""Our side of MMDetection3D, without it. tests/upstream has the rest."""

from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import onnx_bev

torch = pytest.importorskip("torch")
EasyDict = pytest.importorskip("easydict").EasyDict

from onnx_bev.torch._projects.mmdetection3d import (  # noqa: E402
    checkpoint_meta,
    detector,
    pipeline,
)

PATH = Path("weights.pth")
KITTI, OWN = ["Pedestrian", "Cyclist", "Car"], ["Cone", "Barrel", "Forklift"]


def class_names(meta, count=3, **config):
    network = torch.nn.ModuleDict({"bbox_head": torch.nn.Module()})
    network["bbox_head"].num_classes = count
    return list(checkpoint_meta.class_names(meta, PATH, EasyDict(config), network))


def loader(classes):
    return {"dataset": {"dataset": {"metainfo": {"classes": classes}}}}


@pytest.mark.parametrize("meta", [{"dataset_meta": {"classes": OWN}}, {"CLASSES": tuple(OWN)}])
def test_the_checkpoints_classes_come_first(meta):
    assert class_names(meta, class_names=KITTI) == OWN
    with pytest.raises(onnx_bev.InputError, match=r"head has 2 classes, but weights\.pth has"):
        class_names(meta, count=[1, 1], class_names=KITTI[:2])


def test_the_configs_classes_must_agree_where_they_fit_the_head():
    assert class_names({}, class_names=OWN, test_dataloader=loader(OWN)) == OWN
    assert class_names({}, 1, class_names=KITTI, train_dataloader=loader("Car")) == ["Car"]
    with pytest.raises(onnx_bev.InputError, match=r"disagrees with itself.*Cone.*Pedestrian"):
        class_names({}, class_names=OWN, test_dataloader=loader(KITTI))


@pytest.mark.parametrize(
    "meta", [{"mmdet3d_version": "0.17.1+f1"}, {"env_info": "MMCV: 1.3\nMMDetection3D: 0.17.1+\n"}]
)
def test_a_checkpoint_with_the_old_boxes(meta):
    with pytest.raises(onnx_bev.InputError, match=r"0\.17\.1.*wrong boxes"):
        checkpoint_meta.refuse_old_boxes(meta, PATH, {})
    checkpoint_meta.refuse_old_boxes(meta, PATH, {"checkpoint_has_new_boxes": True})
    checkpoint_meta.refuse_old_boxes({"mmdet3d_version": "1.0.0rc4"}, PATH, {})


@pytest.mark.parametrize(
    ("age", "pad", "remove_close", "xs"),
    [
        (0, True, True, [0.5, 1, 1, 1]),
        (0, True, False, [0.5, 1] * 3),
        (0, False, True, [0.5, 1]),
        (0.05, True, True, [0.5, 1]),
    ],
)
def test_a_lone_sweep_is_repeated(age, pad, remove_close, xs):
    joiner = SimpleNamespace(
        pad_empty_sweeps=pad, remove_close=remove_close, sweeps_num=2, use_dim=[0]
    )
    points = torch.tensor([[0.5, -0.5, 0, 9, 0], [1, 0, 0, 9, age]])
    assert pipeline._join(joiner, points).flatten().tolist() == xs


@pytest.mark.parametrize(("folder", "crops"), [("velodyne_reduced", True), ("velodyne", False)])
def test_kitti_is_cropped_if_the_config_reads_the_reduced_sweeps(folder, crops):
    steps = mock.Mock(columns=[], range=None, sweeps=1)
    data = {"type": "KittiDataset", "data_prefix": {"pts": f"training/{folder}"}}
    assert detector._point_format(steps, data, None).crops_to_camera == crops


def test_columns_are_numbered_from_one_as_in_fields():
    loader = SimpleNamespace(coord_type="LIDAR", load_dim=6)
    assert pipeline._column_names(loader, "KITTI")[3:] == ["intensity", "column5", "column6"]
