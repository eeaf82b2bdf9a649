"""Calling each of PyTorch's two exporters, quietly."""

from __future__ import annotations

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from onnx_bev.torch._exporting.mending import Mending
from onnx_bev.torch._nodes import REGISTRY, translation_table


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The exporters print, log and warn by the page, even when they succeed."""
    disabled_before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
            warnings.catch_warnings(),
            # When it fails, the tracing exporter prints its whole graph through this, from C++.
            mock.patch.object(torch._C, "_jit_onnx_log", create=True),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled_before)


def _name_axes(program: torch.onnx.ONNXProgram) -> None:
    """Call a dynamic size after the first input that has it: `points_0`, not `s35`."""
    names: dict[Any, str] = {}
    for value in program.model.graph.inputs:
        for axis, size in enumerate(value.shape or ()):
            if not isinstance(size, int):
                names.setdefault(str(size), f"{value.name}_{axis}")
    program.rename_axes(names)


def with_default_exporter(
    model: nn.Module,
    inputs: tuple[Tensor, ...],
    axes: Sequence[Sequence[int]],
    path: Path,
    options: Mapping[str, Any],
) -> None:
    import onnxscript.optimizer

    options = {"optimize": False, "verbose": False, **options}
    if REGISTRY.original is None:
        given = options.get("custom_translation_table") or {}
        options["custom_translation_table"] = translation_table() | given
    external_data = options.pop("external_data", False)
    shapes = options.pop("dynamic_shapes", None)
    is_left_to_us = shapes is None and "dynamic_axes" not in options
    if shapes is None:
        shapes = [dict.fromkeys(dynamic, torch.export.Dim.DYNAMIC) for dynamic in axes]
    elif isinstance(shapes, Mapping):
        shapes = [shapes.get(name) for name in options["input_names"]]
    if "dynamic_axes" not in options:
        options["dynamic_shapes"] = (tuple(shapes),)  # the model has one parameter, `*inputs`

    program = torch.onnx.export(model, inputs, dynamo=True, **options)
    assert program is not None
    if is_left_to_us:
        _name_axes(program)
    # The whole optimiser would also delete the `+ 1e-8` of `1 / (d + 1e-8)`. These steps are exact.
    onnxscript.optimizer.fold_constants(program.model)
    onnxscript.optimizer.remove_unused_nodes(program.model)
    # Each node carries a stack trace, with the paths of the machine that it was exported on.
    ClearMetadataAndDocStringPass()(program.model)
    program.save(path, external_data=external_data)


def with_tracing_exporter(
    model: nn.Module,
    inputs: tuple[Tensor, ...],
    axes: Sequence[Sequence[int]],
    path: Path,
    options: Mapping[str, Any],
) -> None:
    by_name = {
        name: {axis: f"{name}_{axis}" for axis in dynamic}
        for name, dynamic in zip(options["input_names"], axes, strict=False)
    }
    # Without this, the file would declare the example's sizes for every output.
    for name, result in zip(
        options["output_names"], model(*map(Tensor.clone, inputs)), strict=False
    ):
        by_name[name] = {axis: f"{name}_{axis}" for axis in range(result.dim())}
    options = {"dynamic_axes": by_name, **options}
    options.pop("dynamic_shapes", None)
    with Mending():
        torch.onnx.export(model, inputs, str(path), dynamo=False, **options)
