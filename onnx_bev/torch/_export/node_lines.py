"""Which line of a model's source made each node, so that a node's failure can name that line."""

from __future__ import annotations

import functools
import re
import sysconfig
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx
import onnx_ir as ir
import torch

from onnx_bev.torch._export.source_lines import Line

NodeLines = Mapping[str, Line]
"""By the names of the nodes."""

_TRACED_FRAME = re.compile(r"^(.+)\((\d+)\): \S+$", re.MULTILINE)
"""The tracing exporter lists frames as `model.py(12): forward`, innermost first."""
_CAPTURED_FRAME = re.compile(r'File "(.+)", line (\d+)')
"""The default exporter lists them as Python does, innermost last."""
_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[2]))


@functools.cache
def _is_users(file: str) -> bool:
    is_pythons = file.startswith(sysconfig.get_path("stdlib")) and "site-packages" not in file
    return not is_pythons and not file.startswith(tuple(f"{folder}/" for folder in _LIBRARIES))


def _first_of_users(frames: Iterable[tuple[str, str]]) -> Line | None:
    return next((Line(file, int(number)) for file, number in frames if _is_users(file)), None)


def take_from_traced(graph: onnx.GraphProto) -> NodeLines:
    """It also deletes the stacks, which hold the paths of this machine."""
    lines: dict[str, Line] = {}
    line_of_reader: dict[str, Line] = {}
    # Where one call became several nodes, only the last has a stack. The others lead up to it.
    for node in reversed(graph.node):
        own = _first_of_users(_TRACED_FRAME.findall(node.doc_string))
        if line := own or line_of_reader.get(node.output[0]):
            lines[node.name] = line
            line_of_reader.update(dict.fromkeys(node.input, line))
        node.ClearField("doc_string")
        for attribute in (attribute for attribute in node.attribute if attribute.HasField("g")):
            lines.update(take_from_traced(attribute.g))
    return lines


def of_captured(model: ir.Model) -> NodeLines:
    lines = {}
    for node in model.graph:
        stack = node.metadata_props.get("pkg.torch.onnx.stack_trace", "")
        if line := _first_of_users(reversed(_CAPTURED_FRAME.findall(stack))):
            lines[str(node.name)] = line
    return lines


def named_in(message: str, lines: NodeLines) -> Line | None:
    """The line of the first node that an error's message names."""
    words = re.findall(r"[\w/.]*\w", message)
    return next((lines[word] for word in words if word in lines), None)


def being_translated(error: BaseException) -> Line | None:
    """The line of the call that the tracing exporter was turning into nodes when it failed."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if isinstance(node := frame.f_locals.get("node"), torch.Node):
            return _first_of_users(_TRACED_FRAME.findall(str(node.sourceRange())))
    return None
