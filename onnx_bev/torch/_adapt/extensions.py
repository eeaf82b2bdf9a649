"""Stand-ins for a checkout's compiled extensions. None is ever built or loaded.

A fork imports all its extensions up front, and its network often calls none of the new ones. So any
extension imports, and a function that we lack raises by name when it is called.
"""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from onnx_bev.torch._adapt.project import PROJECTS, Contents, Extension, project_of
from onnx_bev.torch._binding.unsupported import unsupported_function

_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".pyx")
_USUAL_NAME = re.compile(r".*_(C|cpu|cuda|CUDA|ext|gpu)")
_DECLARED_NAME = re.compile(r"""Extension\(\s*(?:name\s*=\s*)?["']([\w.]+)["']""")
"""As in `CUDAExtension("pointnet2", ...)`, in a setup.py."""

_stand_ins: dict[str, Extension] = {}
"""Those that have been imported, by their full names."""


class _StandInLoader(importlib.abc.Loader):
    def __init__(self, extension: Extension) -> None:
        self._extension = extension

    def exec_module(self, module: ModuleType) -> None:
        def lacking(name: str) -> Callable[..., NoReturn]:
            if name.startswith("__"):
                raise AttributeError(name)
            return unsupported_function(f"{module.__name__}.{name}")

        vars(module).update({"__getattr__": lacking, **self._extension.functions})
        _stand_ins[module.__name__] = self._extension
        if project := project_of(module.__name__):
            project.after_import(module.__name__)


def stand_in_spec(name: str, extension: Extension) -> importlib.machinery.ModuleSpec:
    """The spec of a module with the extension's functions, in which any other raises by name."""
    return importlib.machinery.ModuleSpec(name, _StandInLoader(extension))


def _package(module_name: str) -> str:
    return module_name.rpartition(".")[0]


def _last_part(module_name: str) -> str:
    return module_name.rpartition(".")[2]


def _sources_in(folders: Iterable[str | Path]) -> Iterator[Path]:
    """The sources in these folders, and below them in those such as `src/` that hold no Python."""
    for folder in filter(Path.is_dir, map(Path, folders)):
        for item in sorted(folder.iterdir()):
            is_source_folder = item.is_dir() and not any(item.rglob("*.py"))
            files = sorted(item.rglob("*")) if is_source_folder else [item]
            yield from (file for file in files if file.suffix in _SOURCE_SUFFIXES)


def is_unbuilt_submodule(name: str, package_folders: Iterable[str]) -> bool:
    """Whether a module that its package lacks is one that a build would have put there."""
    return bool(_USUAL_NAME.fullmatch(name)) or any(_sources_in(package_folders))


def is_unbuilt_package(name: str, importer: Path) -> bool:
    """Whether an absent package is one that a build of the importing file's checkout installs."""
    scripts = (folder / "setup.py" for folder in importer.parents)
    texts = (script.read_text("utf-8", "replace") for script in scripts if script.is_file())
    declared = (found for text in texts for found in _DECLARED_NAME.findall(text))
    return bool(_USUAL_NAME.fullmatch(name)) or name in declared


def _known_by_name(name: str) -> Extension | None:
    for project in PROJECTS:
        for known, functions in project.extensions.items():
            if _last_part(known) == _last_part(name):
                wrappers = {
                    _last_part(module): replacements
                    for module, replacements in project.replacements.items()
                    if _package(module) == _package(known)
                }
                return Extension(functions, wrappers)
    return None


def recognise(name: str, folders: Iterable[str | Path]) -> Extension:
    """What we have for an extension with its sources in these folders. That may be nothing."""
    source = "\n".join(file.read_text("utf-8", "replace") for file in _sources_in(folders))
    by_source = (project.recognise_extension(source) for project in PROJECTS)
    return _known_by_name(name) or next(filter(None, by_source), Extension())


def replacements_for_wrapper(module: ModuleType) -> Contents:
    """For a module that wraps a copy of a known extension, which it holds or lies beside."""
    held = {item.__name__ for item in vars(module).values() if isinstance(item, ModuleType)}
    replacements: dict[str, object] = {}
    for name, extension in _stand_ins.items():
        if name in held or _package(name) == _package(module.__name__):
            replacements.update(extension.wrappers.get(_last_part(module.__name__), {}))
    return replacements
