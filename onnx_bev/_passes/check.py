"""`onnx_bev.check_model` and `onnx_bev.infer_shapes`."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from onnx_bev._errors import raise_problems
from onnx_bev._ops.registry import INSTALLED
from onnx_bev._passes.files.loading import Loaded, load, without_weights
from onnx_bev._passes.files.reading import Source
from onnx_bev._passes.foreign.conversion import is_foreign
from onnx_bev._passes.graph.inlining import inline
from onnx_bev._passes.graph.values import all_nodes
from onnx_bev._passes.resolving.resolve import is_ours_or_foreign, resolve
from onnx_bev._passes.resolving.sites import Site
from onnx_bev._passes.resolving.unknown import unrunnable_nodes
from onnx_bev._passes.shapes import by_onnx, sweep
from onnx_bev._passes.standard.opsets import squatters_aside


def checker_problems(model: ir.Model) -> list[str]:
    """What onnx's full checker finds, less the faults that no runtime minds."""
    with squatters_aside(model):
        return _structure_problems(model) or by_onnx.objections(model)


def _structure_problems(model: ir.Model) -> list[str]:
    proto = without_weights(model)
    proto.graph.name = proto.graph.name or "unnamed"
    for value in (*proto.graph.input, *proto.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.shape.SetInParent()  # stands in for an unknown rank
    try:
        onnx.checker.check_model(proto)
    except (onnx.checker.ValidationError, ValueError) as error:
        return [" ".join(str(error).split())]
    return []


def _inference_problems(model: ir.Model) -> list[str]:
    """Strict inference's objections, except to our nodes, whose problems we word better."""
    ours = tuple(f"(op_type:{op.name}," for op in INSTALLED if not onnx.defs.has(op.name))
    with squatters_aside(model):
        lines = by_onnx.objections(model)
    return [line for line in lines if not any(mark in line for mark in ours)]


def checked_sites(loaded: Loaded) -> list[Site]:
    """Raise a ModelError with every problem of the model, or return our nodes."""
    model = loaded.model
    inline(model, is_ours_or_foreign)
    # Converting mends stale declarations. Without it they stay in the file, and are faults.
    is_converted = any(map(is_foreign, all_nodes(model)))
    as_declared = [] if is_converted else _inference_problems(model)

    resolved = resolve(loaded)
    sweep.restore(model)
    problems = resolved.problems + unrunnable_nodes(model)
    if problems:  # onnx's checker would stop at the first of these
        raise_problems(problems + as_declared)
    raise_problems(checker_problems(model) or as_declared)
    return resolved.sites


def check_model(model: Source) -> None:
    """Validate a model.

    Args:
        model: A path, bytes or a ModelProto.

    Raises:
        ModelError: Lists every problem of our nodes, each with the node's name, the nodes that
            nothing here can run, and what onnx's own checker finds.
    """
    checked_sites(load(model))


def infer_shapes(model: Source) -> onnx.ModelProto:
    """Fill in `value_info`, through our nodes and other exporters' and past them.

    Args:
        model: A path, bytes or a ModelProto.

    Returns:
        A copy of the model, with the same nodes and any external data read in.

    Raises:
        ModelError: The model cannot be read, or one of our nodes is invalid.
    """
    resolved_copy = load(model)
    raise_problems(resolve(resolved_copy).problems)
    found = ir.convenience.create_value_mapping(resolved_copy.model.graph, include_subgraphs=False)

    loaded = load(model)
    for node in loaded.model.graph:
        for value in node.outputs:
            twin = found.get(value.name or "")
            if twin is not None and twin.type is not None:
                value.type, value.shape = twin.type, twin.shape
    by_onnx.fill_in(loaded.model)  # for the subgraphs, in which names need not be unique
    return loaded.to_proto()
