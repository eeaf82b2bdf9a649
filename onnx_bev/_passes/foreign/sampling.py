"""Converters for nodes that sample images, which ONNX has since gained operators for."""

from __future__ import annotations

import math

import numpy as np

from onnx_bev._passes.foreign.node import Converter, Foreign
from onnx_bev._tracing import Term

_GRID_SAMPLE_OPSET = 16
_DEFORM_CONV_OPSET = 19
_PADDINGS = ("zeros", "border", "reflection")


def _modes(opset: int) -> tuple[str, ...]:
    """GridSample's modes in PyTorch's order. Opset 20 renamed two."""
    return ("linear", "nearest", "cubic") if opset >= 20 else ("bilinear", "nearest", "bicubic")


def _grid_sample(node: Foreign, image: Term, grid: Term) -> list[Term]:
    out = node.g.GridSample(
        image.to(np.float32),
        grid.to(np.float32),
        mode=node.choice("interpolation_mode", _modes(node.g.opset)),
        padding_mode=node.choice("padding_mode", _PADDINGS),
        align_corners=node.choice("align_corners", (0, 1)),
    )
    return [node.output(out, like=image)]


def _mmcv_sampler(node: Foreign) -> list[Term]:
    image, grid = node.inputs(2)
    return _grid_sample(node, image, grid)


def _bevformer_sampler(node: Foreign) -> list[Term]:
    """Its grid has x and y on axis 1, and runs from -10 to 10."""
    image, grid = node.inputs(2)
    return _grid_sample(node, image, grid.to(np.float32).transpose(0, 2, 3, 1) / 10.0)


def _rotate(node: Foreign) -> list[Term]:
    g = node.g
    image, degrees, center = node.inputs(3)
    node.require_rank(image, "C", "H", "W")
    mode = node.choice("interpolation", _modes(g.opset)[:2])
    turn = degrees.to(np.float32).reshape(1) * (-math.pi / 180)
    cos, sin = g.Cos(turn), g.Sin(turn)
    center = center.to(np.float32).reshape(2)
    center_x, center_y = center.take([0]), center.take([1])
    height, width = image.size(1), image.size(2)

    # Each pixel's middle, from the centre of rotation: x as `[W, 1]` and y as `[H, 1, 1]`.
    x = (g.arange(width).to(np.float32) + 0.5 - center_x).new_axis(1)
    y = (g.arange(height).to(np.float32) + 0.5 - center_y).new_axis(1, 2)
    source = g.Concat(x * cos + y * sin, y * cos - x * sin, axis=2) + center
    grid = source * 2.0 / g.vector(width, height).to(np.float32) - 1.0

    out = g.GridSample(image.to(np.float32).new_axis(0), grid.new_axis(0), mode=mode)
    return [node.output(out.without_axis(0), like=image)]


def _deform_conv(node: Foreign) -> list[Term]:
    inputs = node.inputs(4, optional=1)
    image, offset, mask, weight, bias = (
        None if term is None else term.to(np.float32) for term in inputs
    )
    out = node.g.DeformConv(
        *(image, weight, offset, bias, mask),
        strides=node.sizes("stride", 2, default=1),
        pads=node.sizes("padding", 2, least=0, default=0) * 2,
        dilations=node.sizes("dilation", 2, default=1),
        group=node.size("groups", default=1),
        offset_group=node.size("deform_groups", default=1),
    )
    return [node.output(out, like=inputs[0])]


CONVERTERS = (
    Converter(
        "MMDeploy, MMCV",
        ("mmdeploy::grid_sampler", "mmcv::grid_sampler"),
        _mmcv_sampler,
        "GridSample",
        _GRID_SAMPLE_OPSET,
    ),
    Converter(
        "BEVFormer_tensorrt",
        ("GridSampler2DTRT", "GridSampler2DTRT2"),
        _bevformer_sampler,
        "GridSample",
        _GRID_SAMPLE_OPSET,
    ),
    Converter(
        "BEVFormer_tensorrt", ("RotateTRT", "RotateTRT2"), _rotate, "GridSample", _GRID_SAMPLE_OPSET
    ),
    Converter(
        "MMDeploy, MMCV",
        ("mmdeploy::MMCVModulatedDeformConv2d", "mmcv::MMCVModulatedDeformConv2d"),
        _deform_conv,
        "DeformConv",
        _DEFORM_CONV_OPSET,
    ),
    Converter(
        "BEVFormer_tensorrt",
        ("ModulatedDeformableConv2dTRT", "ModulatedDeformableConv2dTRT2"),
        _deform_conv,
        "DeformConv",
        _DEFORM_CONV_OPSET,
    ),
)
