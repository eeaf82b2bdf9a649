"""The upstream projects that we know: a folder for each, with its record as `PROJECT`."""

from onnx_bev.torch._adapt.project import PROJECTS
from onnx_bev.torch._projects import drivingsdk, mmcv, mmdetection3d, openpcdet


def register_all() -> None:
    PROJECTS.extend([mmcv.PROJECT, mmdetection3d.PROJECT, openpcdet.PROJECT, drivingsdk.PROJECT])
