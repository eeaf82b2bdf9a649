"""Telling which project a config is for, and importing that from the checkout it lies in."""

from __future__ import annotations

import importlib.util
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from onnx_bev._errors import Error, InputError
from onnx_bev.torch._adapt.project import PROJECTS, Project, add_to_project

_KEY = re.compile(r"(\w+)[\"']?\s*[:=(]")
"""A name that is given a value, in YAML, JSON or Python."""


def _checkout_above(config: Path, package: str, clone: str = "") -> Path | None:
    above = config.absolute().parents
    projects = [folder for folder in above if (folder / "projects").is_dir()]
    folders = [*above, *(folder / clone for folder in projects)]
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
        raise not_supported(config, "it has none of the keys that their configs have")
    return max(candidates, key=evidence)


def put_on_the_path(package: str, config: Path, clone: str = "") -> Path | None:
    """Let a package above the config win over an installed one. Returns the folder that has it.

    A project that is built on another may hold a `clone` of that beside its own `projects`.
    """
    root = _checkout_above(config, package, clone)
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


def add_users_module(project_package: str, module: str, config: Path) -> None:
    """Let a module that a config names be imported as a part of the project.

    Upstream's scripts find it from the folder that they are started in. That folder's other
    packages are the user's too, such as one with their data set's class.
    """
    package = module.partition(".")[0]
    add_to_project(project_package, package)
    for folder in (*config.absolute().parents, Path.cwd()):
        if (folder / package).is_dir() or (folder / f"{package}.py").is_file():
            sys.path.append(str(folder))
            for neighbour in _packages_in(folder):
                add_to_project(project_package, neighbour)
            return


def _packages_in(folder: Path) -> Iterator[str]:
    """Those that would be imported from there, and not from an installed package of that name."""
    for item in folder.iterdir():
        is_code = item.suffix == ".py" or item.is_dir()
        if is_code and item.stem.isidentifier() and item.stem not in sys.modules:
            spec = importlib.util.find_spec(item.stem)
            places = (spec.submodule_search_locations or [str(spec.origin)]) if spec else []
            if str(item) in places:
                yield item.stem


def refuse(what: str, why: str = "") -> InputError:
    """The error for something in a config that cannot be exported."""
    return InputError(f"the config has {what}, which is not supported{why and f': {why}'}")


def not_supported(config: Path, evidence: str) -> InputError:
    """The error for a config of some other project."""
    known = " and ".join(dict.fromkeys(item.name for item in PROJECTS if item.config_keys))
    return InputError(
        f"{config} is not a detector's config of a project that onnx_bev supports. Those are "
        f"{known}, with their forks, but {evidence}"
    )
