"""Ascend's DrivingSDK, `mx_driving`, with the `torch_npu` that its users import.

Neither imports without an NPU, so both are made up here in whole. The names, arguments and layouts
are those of mx-driving 26.2.0.
"""

from onnx_bev.torch._adapt.project import Project
from onnx_bev.torch._projects.drivingsdk import modules

PROJECT = Project(
    name="DrivingSDK",
    package="mx_driving",
    other_packages=["torch_npu"],
    substitute=modules.contents_of,
    after_import=modules.after_import,
)
