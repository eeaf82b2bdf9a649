"""Checking a model against an Ascend NPU's limits."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from onnx_bev._errors import InputError, ModelError, suggest
from onnx_bev._opdef.npu import NpuNode
from onnx_bev._passes.graph.values import dtype_of, label, shape_of
from onnx_bev._passes.resolving.sites import Site


def fix_dims(model: ir.Model, dims: Mapping[str, int]) -> None:
    """Give the inputs' named dynamic sizes fixed values."""
    shapes = {value: shape_of(value) for value in model.graph.inputs}
    names = {dim for shape in shapes.values() for dim in shape or () if isinstance(dim, str)}
    for name in dims:
        if name not in names:
            raise ModelError(f"no input has a dynamic size named {name!r}{suggest(name, names)}")
    for value, shape in shapes.items():
        if shape is not None:
            value.shape = ir.Shape(dims.get(dim, dim) for dim in shape)


def describe_sites(sites: Sequence[Site], cores: int, ub_bytes: int) -> tuple[list[str], list[str]]:
    """Return a line on each node's work split and scratch, and the limits that the nodes break."""
    lines, problems = [], []
    for site in sites:
        name = label(site.node)
        if importlib.util.find_spec(f"{site.op.package}.ascend") is None:
            reason = "this operator's work split and limits are not modelled"
            lines.append(f"{name}: not checked; {reason}")
            continue
        dtypes = {formal: dtype_of(value) for formal, value in site.inputs.items()}
        node = NpuNode(site.sizes, dtypes, cores, ub_bytes)
        try:
            lines.append(f"{name}: {site.op.part('ascend').describe(node)}")
        except InputError as error:
            node.problems.append(str(error))
        problems += [f"{name}: {problem}" for problem in node.problems]
    return lines, problems
