"""MMCV, whose operators MMDetection3D and many other projects use."""

from onnx_bev.torch._adapt.project import Project
from onnx_bev.torch._projects.mmcv import operators

PROJECT = Project(
    name="MMCV",
    package="mmcv",
    extensions=operators.EXTENSIONS,
    replacements=operators.REPLACEMENTS,
)
