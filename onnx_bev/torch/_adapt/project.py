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

    install: str = ""
    """The command that installs what it needs. With one, its imports are eased; see `absent`."""

    config_keys: Collection[str] = ()
    """Its configs are recognised by these names in them."""
    build: Callable[[Path], Any] | None = None
    """Makes the `DetectorModule` of a config."""
    patches: Sequence[Patch] = ()
    """What changes in its functions while a detector is exported."""


PROJECTS: list[Project] = []


def project_of(module_name: str) -> Project | None:
    package = module_name.partition(".")[0]
    return next((project for project in PROJECTS if project.package == package), None)
