"""The files that the manual's commands take for granted."""

import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from tests.frames import test_kitti
from tests.frames.nuscenes_folder import write_nuscenes
from tests.frames.support import echo_detector
from tests.support import ROOT

_RELEASED = ROOT / "tests/released/detector/0789614"


def write_detector_and_sweeps():
    """A tiny detector with KITTI's columns and classes, whose convolutions read a canvas."""
    shutil.copy(_RELEASED.with_suffix(".onnx"), "detector.onnx")
    Path("sweeps").mkdir()
    with np.load(_RELEASED.with_suffix(".npz")) as stored:
        points = stored["input/points"]
    points.tofile("sweeps/street1.bin")
    points[::9].tofile("sweeps/street2.bin")


def write_data_sets():
    """With `centerpoint.onnx`, which takes nuScenes' columns."""
    from tests.frames.bags import Bag

    echo_detector("centerpoint.onnx", sweeps=2)
    shutil.move(next(Bag("mcap").drive(3).write("bag").glob("*.mcap")), "drive.mcap")
    write_nuscenes()
    scenes = json.loads(Path("nuscenes/v1.0-mini/scene.json").read_text())
    Path("val.txt").write_text(scenes[0]["name"])

    for part in (
        "ImageSets",
        *(f"training/{name}" for name in ("velodyne", "calib", "image_2", "label_2")),
    ):
        Path("kitti", part).mkdir(parents=True)
    Path("kitti/ImageSets/val.txt").write_text("000001\n")
    shutil.copy("sweeps/street1.bin", "kitti/training/velodyne/000001.bin")
    Path("kitti/training/calib/000001.txt").write_text(test_kitti.CALIBRATION)
    Path("kitti/training/label_2/000001.txt").write_text(test_kitti.LABEL)
    Image.new("1", (1200, 360)).save("kitti/training/image_2/000001.png")
