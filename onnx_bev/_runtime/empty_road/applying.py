"""When the pass applies, and its two halves: before and after the inferred shapes are dropped.

The other modules import numba, which a model without convolutions may not need.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import onnx_ir as ir
from onnxruntime import GraphOptimizationLevel, SessionOptions

from onnx_bev._compute.context import Context
from onnx_bev._passes.empty_road.canvases import canvases
from onnx_bev._passes.resolving.unknown import NodeKind
from onnx_bev._passes.standard.constants import ReadConstants
from onnx_bev._runtime import bridge

if TYPE_CHECKING:
    from onnx_bev._passes.empty_road.stacks import Stack
    from onnx_bev._runtime.empty_road.program import Program

_LEAST_OPSET = 11
_ON_THE_CPU = ("CPUExecutionProvider", "AzureExecutionProvider")
"""Azure's is in every list of the available ones, and runs no node itself."""


def is_cpu_only(providers: Sequence[Any] | None) -> bool:
    """Each is a name, or a name and its options. None at all means the CPU."""
    listed = providers if isinstance(providers, Sequence) else ()
    names = (item[0] if isinstance(item, tuple) and item else item for item in listed)
    return all(name in _ON_THE_CPU for name in names)


def is_wanted(options: SessionOptions | None, providers: Sequence[Any] | None) -> bool:
    if options is not None:
        if options.graph_optimization_level != GraphOptimizationLevel.ORT_ENABLE_ALL:
            return False
        # A file that onnxruntime saves could not be run with a bridge node in it.
        if options.has_providers() or options.optimized_model_filepath:
            return False
    return is_cpu_only(providers)


def has_canvas(model: ir.Model) -> bool:
    return model.opset_imports.get("", 0) >= _LEAST_OPSET and any(canvases(model.graph))


def find(
    model: ir.Model, read_constants: ReadConstants, threads: int
) -> list[tuple[Stack, Program]]:
    """The stacks worth replacing, in a model that has its inferred shapes."""
    has_convolutions = any(node.op_type == "Conv" for node in model.graph)
    if model.opset_imports.get("", 0) < _LEAST_OPSET or not has_convolutions:
        return []
    from onnx_bev._passes.empty_road.stacks import find_stacks
    from onnx_bev._runtime.empty_road.program import Program, may_pay

    stacks = find_stacks(model, read_constants, may_pay, on_images=True)
    return [(stack, Program(stack, Context(threads))) for stack in stacks]


def replace(model: ir.Model, stack: Stack, program: Program, handles: list[int]) -> set[NodeKind]:
    """Put bridge nodes in a stack's place, and add their handles to `handles`."""
    from onnx_bev._runtime.empty_road.rewrite import rewrite

    return rewrite(model, stack, program, handles)


def undone(private_model: bytes) -> bytes:
    from onnx_bev._runtime.empty_road.rewrite import with_dense_layers

    return with_dense_layers(private_model)


def reports(handles: Sequence[int]) -> list[str]:
    """What the last run did with each stack of a session."""
    runners = [bridge.runner(handle) for handle in handles]
    return [runner.report for runner in runners if hasattr(runner, "report")]
