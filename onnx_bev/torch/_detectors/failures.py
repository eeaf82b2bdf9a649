"""Running upstream's code: it stays quiet, and a failure gives its cause and its source line."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

from onnx_bev._errors import Error, InputError
from onnx_bev._text import one_line
from onnx_bev.torch._adapt.project import Project, is_checkout_code, project_of
from onnx_bev.torch._binding.unsupported import Unsupported
from onnx_bev.torch._detectors import configs
from onnx_bev.torch._export.quiet import quietly
from onnx_bev.torch._export.source_lines import Line, innermost_cause, users_lines

_log = logging.getLogger(__name__)

_ON_PYPI = {"mmseg": "mmsegmentation", "PIL": "pillow", "yaml": "pyyaml"}
"""Packages that are installed under another name."""
_WITHOUT_THAT_CALL = (
    "Choose a config that does not use it, or write that call with the functions of PyTorch and "
    "onnx_bev.torch"
)
_LINES_WITH_CLUES = 2
"""Further out, the lines only pass whole sections of the config on."""
_MISSING_KEY = re.compile(r"'\w*(?:Dict|Config)' object has no attribute ('\w+')")


def _cause(error: BaseException) -> str:
    text = " ".join(str(error).split()).rstrip(".")
    if isinstance(error, Error):
        return text
    if missing := _MISSING_KEY.search(text):
        return f"the config lacks the key {missing[1]}"
    if isinstance(error, KeyError) and " " not in text:
        return f"there is nothing under the name {text}"
    if isinstance(error, AssertionError):
        return f"an assertion fails: {text:.400}" if text else "an assertion fails"
    return f"{type(error).__name__}: {text:.400}" if text else type(error).__name__


def _how_to_install(error: BaseException, project: Project, importer: str) -> str:
    package = error.name if isinstance(error, ModuleNotFoundError) else None
    if package is None or "." in package or is_checkout_code(package):
        return ""
    for_the_project = (
        f"For all that {project.name} needs, run in onnx_bev's folder: {project.install}"
    )
    if package in re.findall(r"\w+", project.install):
        return for_the_project
    alone = (
        f"If {package} is a published package, run: pip install {_ON_PYPI.get(package, package)}"
    )
    is_for_an_addition = is_checkout_code(importer) and not importer.startswith(project.package)
    return alone if is_for_an_addition else f"{alone}\n  {for_the_project}"


def _is_a_detectors(module: str) -> bool:
    project = project_of(module)
    return project is not None and bool(project.install)


def _explain(error: BaseException, project: Project, config: Mapping[str, Any]) -> list[str]:
    """The cause, and then a line each for where it is, what in the config, and what to do."""
    cause = innermost_cause(error)
    lines = users_lines(cause) or users_lines(error)
    # A library's own lines, such as a registry's, say less than the checkout's line that called it.
    lines = [(module, line) for module, line in lines if _is_a_detectors(module)] or lines
    module, line = lines[0] if lines else ("", None)
    statements = [line.statement for _, line in lines[:_LINES_WITH_CLUES]]
    details = [
        _place(line) if line else "",
        configs.suspects(config, str(cause), statements),
        _how_to_install(cause, project, module),
        _WITHOUT_THAT_CALL if isinstance(cause, Unsupported) else "",
    ]
    return [_cause(cause), *filter(None, details)]


def _place(line: Line) -> str:
    return one_line(f"at {line.file}, line {line.number}: `{line.statement:.200}`")


@contextlib.contextmanager
def running_upstream(
    failure: str, project: Project, config: Mapping[str, Any] | None = None
) -> Iterator[None]:
    """Upstream prints as it goes, and raises whatever it meets. `failure` starts the message."""
    is_debugging = _log.isEnabledFor(logging.DEBUG)
    try:
        with contextlib.nullcontext() if is_debugging else quietly():
            yield
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, Error) and not users_lines(error):  # a refusal of ours
            raise
        kind = InputError if isinstance(error, InputError) else Error
        explanation = "\n  ".join(_explain(error, project, config or {}))
        raise kind(f"{failure}: {explanation}") from error
