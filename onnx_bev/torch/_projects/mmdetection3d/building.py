"""Choosing the kind of detector that a config of MMDetection3D is for."""

from __future__ import annotations

from typing import Any

from onnx_bev.torch._adapt.checkouts import refuse
from onnx_bev.torch._detectors.module import DetectorModule
from onnx_bev.torch._projects.mmdetection3d.cameras import MmCameraDetector
from onnx_bev.torch._projects.mmdetection3d.configs import is_legacy, test_set, type_name
from onnx_bev.torch._projects.mmdetection3d.detector import MmDetector
from onnx_bev.torch._projects.mmdetection3d.legacy.bevdet import BevDet, BevDetOccupancy
from onnx_bev.torch._projects.mmdetection3d.legacy.bevformer import BevFormer
from onnx_bev.torch._projects.mmdetection3d.pipeline import flattened


def _build_legacy(config: Any) -> DetectorModule:
    model = config.model
    if model.get("img_view_transformer"):
        return BevDetOccupancy(config) if model.get("occ_head") else BevDet(config)
    if "video_test_mode" in model and not model.get("frames"):  # BEVFormerV2 lists its frames
        return BevFormer(config)
    why = "of the releases older than 1.1, only BEVDet, FlashOCC and BEVFormer are"
    raise refuse(type_name(model), why)


def build(config: Any) -> DetectorModule:
    if is_legacy(config):
        return _build_legacy(config)
    steps = [type_name(step) for step in flattened(test_set(config).pipeline)]
    loads_images = any("Load" in name and "Image" in name for name in steps)
    return MmCameraDetector(config) if loads_images else MmDetector(config)
