"""The record that describes an upstream project, and the list of those that are known."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx_bev.torch._adapt.patches import Patch

Contents = Mapping[str, Any]
"""A module's functions and values, by name."""


@dataclass(frozen=True)
class Extension:
    """What we have for a compiled module, wherever a checkout keeps its copy of that."""

    functions: Contents = field(default_factory=dict)
    """Any other function raises by name when it is called."""
    wrappers: Mapping[str, Contents] = field(default_factory=dict)
    """Replacements in the Python modules that call it, by the last part of a module's name."""


@dataclass(frozen=True)
class Project:
    """All that is particular to one upstream project. A library of operators has no configs."""

    name: str
    package: str
    """The name that it is imported by. A checkout has a folder of that name."""

    extensions: Mapping[str, Contents] = field(default_factory=dict)
    """Its compiled modules. Any function that is not given here raises by name when called."""
    replacements: Mapping[str, Contents] = field(default_factory=dict)
    """For each module, what replaces a function, a `Class.method` or an autograd.Function."""
    substitute: Callable[[str, bool], Contents | None] = lambda module, is_found: None
    """Given a module's name and whether it exists, what stands in for it, or None for nothing."""
    after_import: Callable[[str], None] = lambda module: None
    """Given the name of a module that we have stood in for, what else importing it does."""
    recognise_extension: Callable[[str], Extension | None] = lambda source: None
    """For extensions whose copies differ in meaning: tells them apart by their C++ and CUDA."""

    install: str = ""
    """The command that installs what it needs. With one, its modules count as checkout code."""
    other_packages: Collection[str] = ()
    """More packages that its checkouts have, such as a folder of contributed networks."""

    config_keys: Collection[str] = ()
    """Its configs are recognised by these names in them."""
    read_config: Callable[[Path], Mapping[str, Any]] | None = None
    """Imports the project, and reads a config with all that it builds on."""
    build: Callable[[Any], Any] | None = None
    """Makes the `DetectorModule` of what `read_config` gave."""
    weights_key: str = ""
    """Where its own test script looks for the weights in a checkpoint."""
    patches: Sequence[Patch] = ()
    """What changes in its functions while a detector is exported."""


PROJECTS: list[Project] = []

_added_by_configs: dict[str, Project] = {}
"""The packages that configs import, each with the project that it adds to."""


def project_of(module_name: str) -> Project | None:
    """The project that has a module, or to which a user's module adds."""
    package = module_name.partition(".")[0]
    for project in PROJECTS:
        if package == project.package or package in project.other_packages:
            return project
    return _added_by_configs.get(package)


def add_to_project(project_package: str, package: str) -> None:
    """Treat a user's package as a part of the project, from its next import on."""
    project = project_of(project_package)
    assert project is not None
    _added_by_configs[package] = project


def is_checkout_code(module_name: str) -> bool:
    """Whether a module belongs to a detector's project or to the user's additions to one."""
    project = project_of(module_name)
    is_added = module_name.partition(".")[0] in _added_by_configs
    return is_added or (project is not None and bool(project.install))
