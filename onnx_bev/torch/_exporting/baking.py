"""Finding the user's lines at which a value that depends on the inputs is baked into a file.

`min(50, x.shape[0])` asks Python which is less. An exporter records only the answer, and if it is
the same for every example, no comparison with PyTorch can show that.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.weak import WeakIdKeyDictionary

from onnx_bev.torch._exporting.assignments import with_a_traced_length
from onnx_bev.torch._exporting.modes import Call, Mode, tensors_in

_READ_SIZES = {"shape", "size", "numel", "nelement", "__len__"}
_READ_VALUES = {"__bool__", "__int__", "__index__", "__float__", "__array__"}
_READ_VALUES |= {"item", "tolist", "numpy", "is_nonzero", "equal", "allclose"}
_PASS_A_CALL_ON = ("torch._tensor", "torch.overrides", "onnx_bev.torch._exporting.")


class Line(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"{self.file}, line {self.number}" + (f": `{text}`" if text else "")


def _module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _callers() -> Iterator[FrameType]:
    """The frames of the call that a mode is handling, from the one that made it outwards."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not _module_of(frame).startswith(_PASS_A_CALL_ON):
            yield frame
        frame = frame.f_back


def _users_line() -> Line | None:
    """The line that made a call, or that called onnx_bev. None if PyTorch itself made it."""
    frames = (frame for frame in _callers() if not _module_of(frame).startswith("onnx_bev."))
    frame = next(frames, None)
    if frame is None or _module_of(frame).partition(".")[0] == "torch":
        return None
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


@functools.lru_cache(maxsize=64)
def _lines_that_only_check(source: str) -> set[int]:
    """The lines of `assert ...` and of `if ...: raise`, whose answers change no result."""
    lines: set[int] = set()
    with contextlib.suppress(SyntaxError):  # the file has changed since it was run
        for node in ast.walk(ast.parse(source)):
            only_raises = isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise)
            if isinstance(node, ast.Assert) or only_raises:
                last = node.body[-1] if isinstance(node, ast.If) else node
                lines.update(range(node.lineno, (last.end_lineno or 0) + 1))  # type: ignore[attr-defined]
    return lines


def _note(baked: list[Line], line: Line | None) -> None:
    if line is None or line in baked:
        return
    if line.number not in _lines_that_only_check("".join(linecache.getlines(line.file))):
        baked.append(line)


class Sizes(Mode):
    """Notes the shapes that each line reads while PyTorch runs one example."""

    def __init__(self) -> None:
        super().__init__()
        self.shapes: dict[Line | None, list[torch.Size]] = defaultdict(list)

    def handle(self, call: Call) -> Any:
        if call.name in _READ_SIZES:
            self.shapes[_users_line()].append(call.args[0].shape)
        return call.run()


class Axis(NamedTuple):
    """An axis of the tensors of one rank whose size a line reads."""

    line: Line | None
    rank: int
    number: int


def varying_axes(runs: Iterable[Sizes]) -> set[Axis]:
    """The axes whose sizes differed between the examples."""
    first, *others = (run.shapes for run in runs)
    return {
        Axis(line, len(shape), axis)
        for other in others
        for line in first
        for shape, other_shape in zip(first[line], other[line], strict=False)
        for axis, (size, other_size) in enumerate(zip(shape, other_shape, strict=False))
        if size != other_size
    }


class Watching(Mode):
    """Follows what depends on the inputs through a trace, and notes where Python reads it."""

    def __init__(self, inputs: Iterable[Tensor], varying: set[Axis], baked: list[Line]) -> None:
        super().__init__()
        self._varying, self._baked = varying, baked
        self._dependent: Any = WeakIdKeyDictionary(dict.fromkeys(inputs))

    def handle(self, call: Call) -> Any:
        result = call.run()
        if call.name in _READ_SIZES:
            self._follow_sizes(call, result)
        elif any(tensor in self._dependent for tensor in _sources(call)):
            self._mark([result, call.written])
            if call.name in _READ_VALUES:
                _note(self._baked, _users_line())
        if call.name == "__setitem__" and _length_is_mended(*call.args):
            line = _users_line()
            self._baked[:] = [other for other in self._baked if other != line]
        return result

    def _mark(self, results: Any) -> None:
        for tensor in tensors_in(results):
            self._dependent[tensor] = None

    def _follow_sizes(self, call: Call, result: Any) -> None:
        line, rank = _users_line(), call.args[0].dim()
        varies = [Axis(line, rank, axis) in self._varying for axis in range(rank)]
        if call.name == "__len__":  # Python insists on a plain number here
            _note(self._baked, line if varies[0] else None)
        elif isinstance(result, tuple):
            self._mark([size for size, differs in zip(result, varies, strict=True) if differs])
        elif call.name == "size":
            axis = call.args[1] if call.args[1:] else call.kwargs["dim"]
            self._mark(result if varies[axis] else None)
        elif any(varies):
            self._mark(result)


def _length_is_mended(tensor: Tensor, index: Any, value: Any) -> bool:
    return isinstance(value, Tensor) and with_a_traced_length(tensor, index, value) is not index


def _sources(call: Call) -> list[Tensor]:
    """The tensors whose values go into a call's result. Some lend only their type or shape."""
    if call.name.startswith("new_") or call.name.endswith("_like"):
        return call.tensors[1:]
    if call.name == "to" or call.name.endswith("_as"):
        return call.tensors[:1]
    return call.tensors


@contextlib.contextmanager
def watching_guards(baked: list[Line]) -> Iterator[None]:
    """For the default exporter, which takes `if size > 50` as a promise that the file forgets."""
    decide, thread = torch.SymBool.__bool__, threading.get_ident()

    def watched(condition: Any) -> bool:
        is_settled = statically_known_true(condition) or statically_known_true(
            torch.sym_not(condition)
        )
        if threading.get_ident() == thread and not is_settled:
            _note(baked, _users_line())
        return decide(condition)

    with mock.patch.object(torch.SymBool, "__bool__", watched):
        yield
