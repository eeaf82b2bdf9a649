"""Validating a model."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from onnx_bev._errors import raise_problems
from onnx_bev._opdef import DOMAIN
from onnx_bev._ops.registry import operators
from onnx_bev._passes.editing import inline
from onnx_bev._passes.foreign import convert_nodes, is_foreign
from onnx_bev._passes.inference import infer
from onnx_bev._passes.loading import Source, load, without_weights
from onnx_bev._passes.sites import Site, find_sites, unknown_nodes


def analyse(model: ir.Model) -> tuple[list[Site], list[str]]:
    """Bring our nodes and other exporters' into the main graph and its subgraphs, as ours, and check them."""
    inline(model, lambda node: node.domain == DOMAIN or is_foreign(node))
    conversion_problems = convert_nodes(model)
    sites, problems = find_sites(model)
    return sites, conversion_problems + problems


def standard_problems(model: ir.Model, *, structure: bool = True) -> list[str]:
    """What onnx's full checker finds. Its structural part stops at the first fault, even one of our nodes'."""
    problems = []
    if structure:
        proto = without_weights(model)
        for value in (*proto.graph.input, *proto.graph.output):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.shape.SetInParent()  # runtimes accept an unknown rank
        try:
            onnx.checker.check_model(proto)
        except (onnx.checker.ValidationError, ValueError) as error:
            problems.append(" ".join(str(error).split()))
    lines = problems or (infer(model, strict=True) or "").splitlines()
    ours = tuple(
        f"(op_type:{name}," for name in operators()
    )  # those are listed already, and more clearly
    return [
        line
        for line in lines
        if line.strip() and (structure or not any(name in line for name in ours))
    ]


def checked_sites(model: ir.Model) -> list[Site]:
    sites, problems = analyse(model)
    problems += unknown_nodes(model)
    raise_problems(problems + standard_problems(model, structure=not problems))
    return sites


def check_model(model: Source) -> None:
    """Validate a model, given as a path, bytes or a ModelProto.

    Raises:
        ModelError: Lists every problem of our nodes, each with the node's name, the nodes that nothing
            here can run, and what onnx's own checker finds.
    """
    checked_sites(load(model).model)


def infer_shapes(model: Source) -> onnx.ModelProto:
    """Return a copy of the model with `value_info` filled in, through our nodes and past them.

    Raises:
        ModelError: One of our nodes is invalid, or the declared shapes contradict the inferred ones.
    """
    raise_problems(analyse(load(model).model)[1])
    loaded = load(model)  # analysing inlines and converts, and the copy should show neither
    raise_problems(list(filter(None, [infer(loaded.model)])))
    return loaded.to_proto()
