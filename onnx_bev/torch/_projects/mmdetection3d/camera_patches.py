"""What changes in MMDetection3D's camera networks while one is exported; see `patches`."""

from __future__ import annotations

from onnx_bev.torch._adapt.patches import Expression, Patch
from onnx_bev.torch._detectors.cameras.patches import bevfusion_edges, lifting_lazily

_LIFT = "*.depth_lss"

EDGES = bevfusion_edges(f"{_LIFT}:BaseViewTransform", f"{_LIFT}:BaseDepthTransform")

PATCHES: list[Patch] = [
    lifting_lazily(f"{_LIFT}:DepthLSSTransform"),
    lifting_lazily(f"{_LIFT}:LSSTransform"),
    # MVX-Net's samples are [1, C, 1, points]. With one point, upstream drops that axis too.
    Patch(
        "mmdet3d.models.layers.fusion_layers.point_fusion:point_sample",
        Expression("point_features.squeeze()", "point_features[0, :, 0]", times=2),
        for_few_points=True,
    ),
    # For an export, this would import a module that mmdet no longer has.
    Patch(
        "mmdet.structures.bbox.transforms:distance2bbox",
        Expression("torch.onnx.is_in_onnx_export()", "False", times=2),
    ),
]
