"""What a folder in `onnx_bev/torch/_projects/` has: a detector's module, and the record."""

import json

import torch

from onnx_bev._detector_info import PointFormat
from onnx_bev.torch import nms3d, voxelization
from onnx_bev.torch._adapt.checkouts import put_on_the_path
from onnx_bev.torch._adapt.patches import Branch, Expression, Patch
from onnx_bev.torch._adapt.project import Project
from onnx_bev.torch._detectors.lidar import LidarDetector
from tests.tiny_project import camera_record


def read_config(path):
    put_on_the_path("tinydet", path)
    return json.loads(path.read_bytes())


class TinyDetector(LidarDetector):
    box_convention = (
        "x, y and z are the box's middle; the yaw turns dx from x towards y, in radians"
    )

    def __init__(self, config):
        super().__init__()
        from tinydet.model import Network

        self._config = config
        self.network = Network(len(self._config["CLASSES"]))
        self.classes = dict(enumerate(self._config["CLASSES"]))
        columns = ["x", "y", "z", "intensity"]
        self.point_format = PointFormat(columns, self._config["RANGE"], data_set="KITTI")
        self.notes = []

    def detect_by_upstream(self, points):
        from tinydet.data import pillar_means

        return self.network(torch.from_numpy(pillar_means(points.numpy(), self._config)))

    def detect_traceably(self, points):
        cell, bounds = self._config["CELL"], self._config["RANGE"]
        size = [cell, cell, bounds[5] - bounds[2]]
        pillars, _, counts = voxelization(points, size, bounds, self._config["MOST_POINTS"])
        return self.network(pillars.sum(1) / counts[:, None])


def build(config):
    return camera_record.KINDS.get(config.get("KIND"), TinyDetector)(config)


PROJECT = Project(
    name="TinyDet",
    package="tinydet",
    extensions={"tinydet._cuda": {}},
    replacements={"tinydet.ops": {"nms": nms3d}},
    install="pip install numpy",
    config_keys=("CLASSES", "CELL"),
    read_config=read_config,
    build=build,
    weights_key="state_dict",
    patches=[
        # NMS of no boxes keeps none, which is the result of skipping it.
        Patch("tinydet.model:select", Branch("len(passing) > 0", taken=True)),
        # The logits are [pillars, 1, classes]. With one pillar, upstream drops that axis too.
        Patch(
            "tinydet.model:Network.forward",
            Expression("self.head(pillars)[:, None].squeeze()", "self.head(pillars)"),
            for_few_points=True,
        ),
    ],
)
