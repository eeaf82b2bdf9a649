"""Importing a project from the checkout that its config lies in."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from onnx_bev._errors import Error, InputError
from onnx_bev.torch._standing_in.absent import how_to_install


def put_on_the_path(package: str, config: Path) -> Path | None:
    """Let a package above the config win over an installed one. Returns the folder that has it."""
    above = (
        folder
        for folder in config.absolute().parents
        if (folder / package / "__init__.py").is_file()
    )
    root = next(above, None)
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
def needing_packages(project: str) -> Iterator[None]:
    """OpenMMLab's packages refuse each other's versions with an AssertionError."""
    try:
        yield
    except (ImportError, AssertionError) as error:
        advice = how_to_install(project)
        raise Error(
            f"cannot import {project}: {str(error).removesuffix(advice).rstrip('. ')}. {advice}"
        ) from error


def refuse(what: str, why: str = "") -> InputError:
    return InputError(f"the config has {what}, which is not supported{why and f': {why}'}")
