"""Finding the line of a model's source that is running, and what kind of statement it is."""

from __future__ import annotations

import ast
import contextlib
import enum
import functools
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

_LIBRARIES = {"numpy", "onnx_bev", "onnxruntime", "onnxscript", "torch", *sys.stdlib_module_names}


class Line(NamedTuple):
    file: str
    number: int

    @classmethod
    def of(cls, frame: FrameType) -> Line:
        return cls(frame.f_code.co_filename, frame.f_lineno)

    def __str__(self) -> str:
        """It goes into files, so it has none of this machine's folders."""
        text = linecache.getline(self.file, self.number).strip()
        return f"{Path(self.file).name}, line {self.number}" + (f": `{text}`" if text else "")

    @property
    def statement(self) -> str:
        """The line's text, with the other lines of its statement if that has no body."""
        source = "".join(linecache.getlines(self.file))
        with contextlib.suppress(SyntaxError):  # the file has changed since it was run
            for node in ast.walk(ast.parse(source)):
                is_simple = isinstance(node, ast.stmt) and not hasattr(node, "body")
                if is_simple and node.lineno <= self.number <= node.end_lineno:  # type: ignore
                    return " ".join(str(ast.get_source_segment(source, node)).split())
        return linecache.getline(self.file, self.number).strip()


def call_model(model: Callable[..., Any], *inputs: Any) -> Any:
    """Call a model, so that `model_frames` can tell its frames from its caller's."""
    return model(*inputs)


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def is_users(frame: FrameType) -> bool:
    """Whether the code is the model's own, or that of a package that it is built from."""
    return module_of(frame).partition(".")[0] not in _LIBRARIES


def model_frames() -> list[FrameType]:
    """The running model's frames, innermost first, without those that only pass a call on."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not call_model.__code__:
        module = module_of(frame)
        if module not in ("torch", "torch._tensor", "torch.overrides") and not _is_a_mode(module):
            frames.append(frame)
        frame = frame.f_back
    return frames


def _is_a_mode(module: str) -> bool:
    return module.startswith(f"{__package__}.")


def users_line(frames: list[FrameType]) -> Line:
    return Line.of(next(filter(is_users, frames), frames[0]))


def users_lines(error: BaseException) -> list[tuple[str, Line]]:
    """The user's lines that an exception has passed, innermost first, with their modules."""
    passed = reversed(list(traceback.walk_tb(error.__traceback__)))
    return [
        (module_of(frame), Line(frame.f_code.co_filename, number))
        for frame, number in passed
        if is_users(frame)
    ]


def innermost_cause(error: BaseException) -> BaseException:
    """Follow `raise ... from`, and also a plain `raise Other(...)` in an `except` block.

    An exception that was only being handled, while another way was tried, is no cause.
    """
    while True:
        last = traceback.extract_tb(error.__traceback__, limit=-1)
        is_rewording = bool(last) and str(last[0].line).startswith("raise ")
        is_rewording = is_rewording and not error.__suppress_context__
        cause = error.__cause__ or (error.__context__ if is_rewording else None)
        if cause is None:
            return error
        error = cause


class Role(enum.Enum):
    """What a line does with the answers that it gets from tensors."""

    COMPUTES = enum.auto()
    ASSERTS = enum.auto()
    """It raises as soon as one answer is different, as `assert a and b` or `if a: raise` do."""
    ONLY_CHECKS = enum.auto()
    """It may raise or not, as `assert a or b` or `if a: assert b`, but it changes no result."""


def role_of(frame: FrameType) -> Role:
    source = "".join(linecache.getlines(frame.f_code.co_filename))
    return _roles(source).get(frame.f_lineno, Role.COMPUTES)


@functools.lru_cache(maxsize=64)
def _roles(source: str) -> dict[int, Role]:
    with contextlib.suppress(SyntaxError):  # the file has changed since it was run
        return {
            line: role
            for test, role in _checks(ast.parse(source))
            for line in range(test.lineno, (test.end_lineno or 0) + 1)
        }
    return {}


def _checks(tree: ast.AST) -> Iterator[tuple[ast.expr, Role]]:
    """The conditions that decide nothing but whether to raise."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert):
            yield node.test, _role_if_joined_by(ast.And, node.test)
        elif isinstance(node, ast.If) and isinstance(node.body[0], ast.Raise):
            yield node.test, _role_if_joined_by(ast.Or, node.test)
        elif isinstance(node, ast.If) and _only_asserts([*node.body, *node.orelse]):
            yield node.test, Role.ONLY_CHECKS


def _only_asserts(statements: list[ast.stmt]) -> bool:
    return all(isinstance(statement, ast.Assert) for statement in statements)


def _role_if_joined_by(operator: type[ast.boolop], test: ast.expr) -> Role:
    """In `a and b`, each part must hold. In `a or b`, or in `any(...)`, another may make up."""
    is_joined = isinstance(test, ast.BoolOp) and isinstance(test.op, operator)
    parts = test.values if is_joined else [test]  # type: ignore[attr-defined]
    has_choices = ast.BoolOp | ast.IfExp | ast.In | ast.NotIn | ast.comprehension
    is_plain = not any(isinstance(node, has_choices) for part in parts for node in ast.walk(part))
    return Role.ASSERTS if is_plain else Role.ONLY_CHECKS
