"""`onnx_bev.convert`."""

from __future__ import annotations

import logging

import onnx

from onnx_bev._errors import raise_problems
from onnx_bev._passes.check import checker_problems
from onnx_bev._passes.files.loading import Loaded, load
from onnx_bev._passes.files.reading import Source
from onnx_bev._passes.resolving.resolve import resolve
from onnx_bev._passes.resolving.unknown import unrunnable_nodes
from onnx_bev._passes.shapes import sweep

_log = logging.getLogger("onnx_bev")


def convert_in_place(loaded: Loaded) -> list[str]:
    """Convert a model into a valid one, and return what that changed, in words."""
    resolved = resolve(loaded)
    raise_problems(resolved.problems + unrunnable_nodes(loaded.model))
    finish(loaded)
    return resolved.changes


def finish(loaded: Loaded) -> None:
    """Make a resolved model fit to be saved, or raise what onnx's checker finds."""
    model = loaded.model
    sweep.restore(model)
    model.graph.name = model.graph.name or "main"
    raise_problems(checker_problems(model))


def convert(model: Source) -> onnx.ModelProto:
    """Rewrite other exporters' nodes as ours and standard ones; docs/upstream.md lists them.

    Local functions that hold such nodes, or ours, are inlined, and stale shapes are dropped. Each
    change is logged to the `onnx_bev` logger, at the level INFO.

    Args:
        model: A path, bytes or a ModelProto.

    Returns:
        A converted copy, with any external data read in.

    Raises:
        ModelError: Lists the nodes that cannot be converted, those that nothing here can run, and
            whatever else would make the result invalid.
    """
    loaded = load(model)
    for change in convert_in_place(loaded):
        _log.info("%s", change)
    return loaded.to_proto()
