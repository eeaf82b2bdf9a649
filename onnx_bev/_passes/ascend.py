"""Checking a model against an Ascend NPU's limits."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from onnx_bev._errors import InputError, ModelError, suggest
from onnx_bev._opdef.npu import NpuNode
from onnx_bev._passes.editing import label
from onnx_bev._passes.inference import dtype_of, shape_of
from onnx_bev._passes.sites import Site


def fix_dims(model: ir.Model, dims: Mapping[str, int]) -> None:
    """Give the inputs' named dynamic sizes fixed values."""
    names = {
        dim for value in model.graph.inputs for dim in shape_of(value) or () if isinstance(dim, str)
    }
    for name in dims.keys() - names:
        raise ModelError(f"no input has a dynamic size named {name!r}{suggest(name, names)}")
    for value in model.graph.inputs:
        if (shape := shape_of(value)) is not None:
            value.shape = ir.Shape(dims.get(dim, dim) for dim in shape)


def plan_sites(sites: Sequence[Site], cores: int, ub_bytes: int) -> tuple[list[str], list[str]]:
    """Return a line on each node's work split and scratch, and the limits that the nodes break."""
    lines, problems = [], []
    for site in sites:
        name = label(site.node)
        if importlib.util.find_spec(f"{site.op.package}.ascend") is None:
            lines.append(
                f"{name}: not checked; this operator's work split and limits are not modelled"
            )
            continue
        plan = NpuNode(
            site.sizes,
            {formal: dtype_of(value) for formal, value in site.inputs.items()},
            cores,
            ub_bytes,
        )
        try:
            lines.append(f"{name}: {site.op.part('ascend').describe(plan)}")
        except InputError as error:
            plan.problems.append(str(error))
        problems += [f"{name}: {problem}" for problem in plan.problems]
    return lines, problems
