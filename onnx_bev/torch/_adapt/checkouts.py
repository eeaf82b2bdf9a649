"""Telling which project a config is for, and importing that from the checkout it lies in."""

from __future__ import annotations

import contextlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from onnx_bev._errors import Error, InputError
from onnx_bev.torch._adapt.absent import how_to_install
from onnx_bev.torch._adapt.project import PROJECTS, Project

_KEY = re.compile(r"(\w+)[\"']?\s*[:=(]")
"""A name that is given a value, in YAML, JSON or Python."""


def _checkout_above(config: Path, package: str) -> Path | None:
    folders = config.absolute().parents
    return next((item for item in folders if (item / package / "__init__.py").is_file()), None)


def project_for(config: Path) -> Project:
    """The project whose keys a config has. Of several, the one whose checkout it lies in."""
    try:
        keys = set(_KEY.findall(config.read_text("utf-8", "replace")))
    except OSError as error:
        raise InputError(f"cannot read {config}: {error.strerror}") from None

    def evidence(project: Project) -> tuple[bool, int]:
        is_inside = _checkout_above(config, project.package) is not None
        return is_inside, len(keys.intersection(project.config_keys))

    candidates = [project for project in PROJECTS if keys.intersection(project.config_keys)]
    if not candidates:
        known = " or of ".join(project.name for project in PROJECTS if project.config_keys)
        raise InputError(f"{config} is not a detector's config of {known}")
    return max(candidates, key=evidence)


def put_on_the_path(package: str, config: Path) -> Path | None:
    """Let a package above the config win over an installed one. Returns the folder that has it."""
    root = _checkout_above(config, package)
    if root is not None and package not in sys.modules:
        sys.path.insert(0, str(root))
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return None
    found = Path(spec.origin).parent.parent
    if root is not None and not found.samefile(root):
        raise Error(
            f"{config} belongs to the {package} in {root}, but the one in {found} is imported "
            "already; use another process for each checkout"
        )
    return found


@contextlib.contextmanager
def needing_packages(package: str) -> Iterator[None]:
    """Say how to install a project. Packages may refuse each other with an AssertionError."""
    try:
        yield
    except (ImportError, AssertionError) as error:
        advice = how_to_install(package)
        raise Error(
            f"cannot import {package}: {str(error).removesuffix(advice).rstrip('. ')}. {advice}"
        ) from error


def refuse(what: str, why: str = "") -> InputError:
    """The error for something in a config that cannot be exported."""
    return InputError(f"the config has {what}, which is not supported{why and f': {why}'}")
