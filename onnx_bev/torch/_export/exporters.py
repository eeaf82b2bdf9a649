"""Calling each of PyTorch's two exporters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from onnx_bev.torch._binding.nodes import REGISTRY, translation_table
from onnx_bev.torch._export import captured_division, node_lines, rewrites, traced_builtins
from onnx_bev.torch._export.graph_fixes import fix_graph
from onnx_bev.torch._export.guards.capturing import while_capturing
from onnx_bev.torch._export.guards.nodes import add_checks
from onnx_bev.torch._export.guards.recording import Guard, Guards
from onnx_bev.torch._export.guards.tracing import while_tracing
from onnx_bev.torch._export.mixed_types import Promoting
from onnx_bev.torch._export.modes import with_tensors
from onnx_bev.torch._export.source_lines import Line, call_model
from onnx_bev.torch._export.views import Views


@dataclass
class Job:
    """What an exporter is given."""

    model: nn.Module
    inputs: tuple[Tensor, ...]
    dynamic_axes: Sequence[Sequence[int]]
    output_ranks: Sequence[int]
    size_readers: Sequence[traced_builtins.Namespace]
    options: Mapping[str, Any]
    node_lines: dict[str, Line] = field(default_factory=dict)
    """The exporter adds the source line of each node, before any step that a node can fail."""


class _Wrapped(nn.Module):
    """A model that is called through `around(model, inputs)`."""

    def __init__(self, model: nn.Module, around: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self._around = model, around
        self.training = False  # or the tracing exporter would leave the model training

    def forward(self, *inputs: Tensor) -> Any:
        return self._around(self.model, inputs)


def _name_axes(program: torch.onnx.ONNXProgram) -> None:
    """Call a dynamic size after the first input that has it: `points_0`, not `s35`."""
    names: dict[Any, str] = {}
    for value in program.model.graph.inputs:
        for axis, size in enumerate(value.shape or ()):
            if not isinstance(size, int):
                names.setdefault(str(size), f"{value.name}_{axis}")
    program.rename_axes(names)


def with_default_exporter(job: Job, path: Path) -> list[Guard]:
    """Write the file, and return the guards that it has."""
    import onnxscript.optimizer

    recorded = Guards()

    def guarded(model: nn.Module, inputs: Sequence[Tensor]) -> Any:
        with (
            rewrites.Rewriting(rewrites.FOR_THE_DEFAULT_EXPORTER),
            captured_division.flooring_sizes(),
            while_capturing(recorded),
        ):
            return *call_model(model, *inputs), *recorded.conditions

    options = {"optimize": False, "verbose": False, **job.options}
    if REGISTRY.original is None:
        given = options.get("custom_translation_table") or {}
        options["custom_translation_table"] = translation_table() | given
    external_data = options.pop("external_data", False)
    shapes = options.pop("dynamic_shapes", None)
    is_left_to_us = shapes is None and "dynamic_axes" not in options
    if shapes is None:
        shapes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in job.dynamic_axes]
    elif isinstance(shapes, Mapping):
        shapes = [shapes.get(name) for name in options["input_names"]]
    if "dynamic_axes" not in options:
        options["dynamic_shapes"] = (tuple(shapes),)  # the model has one parameter, `*inputs`

    program = torch.onnx.export(_Wrapped(job.model, guarded), job.inputs, dynamo=True, **options)
    assert program is not None
    if is_left_to_us:
        _name_axes(program)
    # The whole optimiser would also delete the `+ 1e-8` of `1 / (d + 1e-8)`. These steps are exact.
    onnxscript.optimizer.fold_constants(program.model)
    onnxscript.optimizer.remove_unused_nodes(program.model)
    job.node_lines.update(node_lines.of_captured(program.model))
    # Each node carries a stack trace, with the paths of the machine that it was exported on.
    ClearMetadataAndDocStringPass()(program.model)
    program.save(path, external_data=external_data)
    return add_checks(path, recorded.guards)


def with_tracing_exporter(job: Job, path: Path) -> list[Guard]:
    """Write the file, and return the guards that it has."""
    recorded = Guards()

    def guarded(model: nn.Module, inputs: Sequence[Tensor]) -> Any:
        with (
            Promoting(),
            rewrites.Rewriting(rewrites.FOR_THE_TRACING_EXPORTER),
            Views() as views,
            while_tracing(inputs, recorded, views.up_to_date),
            traced_builtins.installed_in(job.size_readers),
        ):
            results = call_model(model, *inputs)
        return *with_tensors(views.up_to_date, results), *recorded.conditions

    options = {**job.options, "verbose": True}  # or it would drop each node's source lines
    options.pop("dynamic_shapes", None)
    # Unless told otherwise, the file would declare the example's sizes for every output.
    axes = [*job.dynamic_axes, *map(range, job.output_ranks)]
    names = [*options["input_names"], *options["output_names"]]
    by_name = {
        name: {axis: f"{name}_{axis}" for axis in dynamic}
        for name, dynamic in zip(names, axes, strict=True)
    }
    options.setdefault("dynamic_axes", by_name)
    # `torch.from_numpy` leaves this step in a trace, and no mode sees that call. It does nothing.
    torch.onnx.register_custom_op_symbolic("aten::lift_fresh", lambda g, value: value, 9)
    torch.onnx.export(_Wrapped(job.model, guarded), job.inputs, str(path), dynamo=False, **options)
    job.node_lines.update(fix_graph(path))
    return add_checks(path, recorded.guards)
