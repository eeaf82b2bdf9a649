"""Changing single expressions of upstream's functions, so that one trace suits every frame.

Upstream often skips its work "if there are no boxes", where doing it on no boxes would give the
same result. A trace follows only one side of an `if`, and its guard would then refuse every frame
from the other side. So a patch says which side is right for all frames:

    Patch("pcdet...:class_agnostic_nms", Branch("box_scores.shape[0] > 0", taken=True))

While the patch is in force, the function runs from its own source, compiled with `True` in that
one place. We keep no copy of it, and whatever a fork has added still runs and is guarded. A patch
that does not find exactly what it was written for is left out, and the guards take over.
"""

from __future__ import annotations

import ast
import contextlib
import fnmatch
import functools
import inspect
import linecache
import logging
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any
from unittest import mock

Function = Callable[..., Any]

_log = logging.getLogger(__name__)
_one_thread_at_a_time = threading.RLock()


class _Mismatch(Exception):
    """The function is not the one that a patch was written for."""


def fingerprint(statements: Sequence[ast.stmt]) -> str:
    """Stands for some code, whatever its layout and comments. It is empty for no code."""
    nodes = (node for statement in statements for node in ast.walk(statement))
    words = [
        f"{type(node).__name__} {[getattr(node, key, '') for key in ('id', 'attr', 'arg')]} "
        f"{node.value if isinstance(node, ast.Constant) else ''!s}"
        for node in nodes
    ]
    return f"{zlib.crc32(' '.join(words).encode()):08x}" if words else ""


def _require_fingerprint(statements: Sequence[ast.stmt], expected: str, what: str) -> None:
    if (found := fingerprint(statements)) != expected:
        raise _Mismatch(f"{what} has the fingerprint {found!r}, not {expected!r}")


def _parse(expression: str) -> ast.expr:
    return ast.parse(expression, mode="eval").body


def _find(expression: str, function: ast.AST, times: int) -> list[ast.AST]:
    wanted = ast.dump(_parse(expression))
    kind = type(_parse(expression))
    found = [node for node in ast.walk(function) if type(node) is kind and ast.dump(node) == wanted]
    if len(found) != times:
        raise _Mismatch(f"it has `{expression}` {len(found)} times, not {times}")
    return list(found)


@dataclass(frozen=True)
class Expression:
    """Computes `ours` in the place of `upstream`, which the function has this many `times`."""

    upstream: str
    ours: str
    using: Function | None = None
    """A function that `ours` calls by its name."""
    times: int = 1

    def replacements(self, function: ast.AST) -> dict[ast.AST, str]:
        return dict.fromkeys(_find(self.upstream, function, self.times), self.ours)


@dataclass(frozen=True)
class Branch:
    """Makes `if condition:` always go one way."""

    condition: str
    taken: bool
    skipping: str = ""
    """The `fingerprint` of the side that never runs, so that a fork's change to it is not lost."""

    def replacements(self, function: ast.AST) -> dict[ast.AST, str]:
        (test,) = _find(self.condition, function, 1)
        branches = (node for node in ast.walk(function) if isinstance(node, ast.If))
        branch = next((node for node in branches if node.test is test), None)
        if branch is None:
            raise _Mismatch(f"`{self.condition}` is not the whole condition of an `if`")
        skipped = branch.orelse if self.taken else branch.body
        _require_fingerprint(skipped, self.skipping, f"the other side of `{self.condition}`")
        return {test: repr(self.taken)}


class Patch:
    """Edits to the function `module:name` or `module:Class.name`, which apply all or none.

    Args:
        target: The function. A module such as `*.view_transformer` stands for each that a
            checkout has under that name, since projects copy such files to other places.
        *edits: What changes in its source.
        wrap: Given the function, it returns the one to call.
        replace: One to call in its place, where it is a loop in Python that cannot trace.
        replacing: The `fingerprint` of the body that `replace` was written for.
        for_few_points: Upstream fails on frames with too few points or proposals, and the patch
            changes no other result. So it is in force outside an export too.
    """

    def __init__(
        self,
        target: str,
        *edits: Branch | Expression,
        wrap: Callable[[Function], Function] | None = None,
        replace: Function | None = None,
        replacing: str = "",
        for_few_points: bool = False,
    ) -> None:
        self.target, self.edits, self.for_few_points = target, edits, for_few_points
        self._wrap, self._replace, self._replacing = wrap, replace, replacing

    def apply(self, stack: contextlib.ExitStack) -> None:
        """Until the stack closes. Raises a `_Mismatch` before it has changed a function."""
        owners, name = _owners(self.target)
        for owner in owners:
            self._apply_to(owner, name, stack)

    def _apply_to(self, owner: Any, name: str, stack: contextlib.ExitStack) -> None:
        function = getattr(owner, name)
        if self.edits:
            self._edit(_innermost(function), stack)
        if self._replace is not None:
            _, definition = _definition(_innermost(function).__code__)
            body = definition.body[1:] if ast.get_docstring(definition) else definition.body
            _require_fingerprint(body, self._replacing, "its body")
            _rebind(owner, name, self._replace, stack)
        if self._wrap is not None:
            _rebind(owner, name, self._wrap(function), stack)

    def _edit(self, function: Any, stack: contextlib.ExitStack) -> None:
        stack.callback(setattr, function, "__code__", function.__code__)
        function.__code__ = _edited(function.__code__, self.edits)
        for helper in filter(None, (getattr(edit, "using", None) for edit in self.edits)):
            module = sys.modules[function.__module__]
            stack.enter_context(mock.patch.object(module, helper.__name__, helper, create=True))


def _owners(target: str) -> tuple[list[Any], str]:
    """The modules or the classes that have a function, and the function's name."""
    pattern, _, path = target.partition(":")
    class_name, _, name = path.rpartition(".")
    modules = [sys.modules[module] for module in fnmatch.filter(list(sys.modules), pattern)]
    owners = [getattr(module, class_name, None) if class_name else module for module in modules]
    owners = [owner for owner in dict.fromkeys(owners) if hasattr(owner, name)]
    if not owners:
        raise _Mismatch("there is no such function")
    return owners, name


def _innermost(function: Any) -> Any:
    """The Python function inside any decorators, numba's among them."""
    return inspect.unwrap(getattr(function, "py_func", function))


def _rebind(owner: Any, name: str, new: Function, stack: contextlib.ExitStack) -> None:
    """Other modules may have imported a module's function by its name."""
    old, owners = getattr(owner, name), [owner]
    if inspect.ismodule(owner):
        modules = filter(inspect.ismodule, list(sys.modules.values()))
        owners = [module for module in modules if vars(module).get(name) is old]
    for each in owners:
        stack.enter_context(mock.patch.object(each, name, new))


def _definition(code: CodeType) -> tuple[ast.Module, ast.FunctionDef]:
    """The syntax trees of a function's module, and of the function inside that."""
    module = ast.parse("".join(linecache.getlines(code.co_filename)))
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if first_line == code.co_firstlineno:
                return module, node
    raise _Mismatch("its source cannot be found")


class _Substitution(ast.NodeTransformer):
    def __init__(self, replacements: dict[ast.AST, str]) -> None:
        self._replacements = replacements

    def visit(self, node: ast.AST) -> ast.AST:
        if node not in self._replacements:
            return self.generic_visit(node)
        new = _parse(self._replacements[node])
        for part in ast.walk(new):  # so that errors and guards name upstream's line
            ast.copy_location(part, node)
        return new


@functools.cache
def _edited(code: CodeType, edits: Sequence[Branch | Expression]) -> CodeType:
    """The whole module is compiled, and not run, so that `super()` and the like keep working."""
    module, function = _definition(code)
    replacements = {old: new for edit in edits for old, new in edit.replacements(function).items()}
    _Substitution(replacements).visit(function)
    compiled = compile(module, code.co_filename, "exec", dont_inherit=True)
    place = code.co_name, code.co_firstlineno
    return next(item for item in _nested(compiled) if (item.co_name, item.co_firstlineno) == place)


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


@contextlib.contextmanager
def applied(patches: Iterable[Patch]) -> Iterator[None]:
    """Put in force those of the patches that fit. A function can have only one with edits."""
    with _one_thread_at_a_time, contextlib.ExitStack() as stack:
        for patch in patches:
            with contextlib.suppress(_Mismatch):
                patch.apply(stack)
        yield


def log_misfits(patches: Iterable[Patch]) -> None:
    """Say at the debug level which patches `applied` will leave out, and why."""
    for patch in patches:
        try:
            with _one_thread_at_a_time, contextlib.ExitStack() as stack:
                patch.apply(stack)
        except _Mismatch as why:
            _log.debug("%s is not patched, so guards take over there: %s", patch.target, why)
