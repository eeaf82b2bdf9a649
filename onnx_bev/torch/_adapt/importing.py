"""Changing other packages' modules as they are imported.

Their compiled extensions become modules in which every function raises by name. Their operators are
replaced one level up, where an `autograd.Function` allocates on the GPU and calls the extension to
fill that in. Neither step would run or export here. All code above that level stays theirs.
"""

from __future__ import annotations

import ast
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Sequence
from types import CodeType, ModuleType

from onnx_bev.torch._adapt import absent, extensions
from onnx_bev.torch._adapt.project import (
    PROJECTS,
    Contents,
    Extension,
    is_checkout_code,
    project_of,
)
from onnx_bev.torch._adapt.spconv import replace_spconv


def _replace_in(module: ModuleType, replacements: Contents) -> None:
    """Replace functions and methods by name. For a class, that is its `apply` and its aliases."""
    namespace = vars(module)
    for name, function in replacements.items():
        owner, _, method = name.partition(".")
        original = namespace.get(owner)
        if method and original is not None:
            setattr(original, method, function)
        elif isinstance(original, type):
            for alias, value in list(namespace.items()):
                if getattr(value, "__self__", None) is original:
                    namespace[alias] = function
            original.apply = staticmethod(function)  # type: ignore[attr-defined]
        elif original is not None:
            namespace[name] = function


def _checks_a_version(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assert) and "version" in ast.unparse(statement.test)


class _ReplacingLoader(importlib.machinery.SourceFileLoader):
    def get_code(self, name: str) -> CodeType | None:
        """A fork refuses any release newer than it knew. An export's proof is the better test."""
        if "." in name or not is_checkout_code(name):
            return super().get_code(name)
        tree = ast.parse(self.get_data(self.path), self.path)
        tree.body = [statement for statement in tree.body if not _checks_a_version(statement)]
        return compile(tree, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        if is_checkout_code(module.__name__):
            vars(module)["__builtins__"] = absent.builtins_for_a_project()
        super().exec_module(module)
        if project := project_of(module.__name__):
            replacements = project.replacements.get(module.__name__)
            _replace_in(module, replacements or extensions.replacements_for_wrapper(module))


def _is_extension(
    name: str, path: Sequence[str] | None, spec: importlib.machinery.ModuleSpec | None
) -> bool:
    if spec is None:
        return path is not None and extensions.is_unbuilt_submodule(name, path)
    return isinstance(spec.loader, importlib.machinery.ExtensionFileLoader)


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        project = project_of(name)
        if project is None:
            return None
        if name in project.extensions:
            return extensions.stand_in_spec(name, Extension(project.extensions[name]))
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if (contents := project.substitute(name, spec is not None)) is not None:
            return extensions.stand_in_spec(name, Extension(contents))
        if name not in project.replacements and not is_checkout_code(name):
            return None
        if _is_extension(name, path, spec):
            return extensions.stand_in_spec(name, extensions.recognise(name, path or ()))
        if spec is not None and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = _ReplacingLoader(name, spec.loader.path)
        return spec


_FINDER = _Finder()


def stand_in() -> list[str]:
    """Let code written for `mmcv.ops`, `pcdet.ops`, `spconv` or `mx_driving` run on our operators.

    Call it before importing those. It lasts for the process, and a second call changes nothing.
    A plain checkout of OpenPCDet, or MMDetection3D on mmcv-lite, then imports and runs on a CPU,
    without spconv or the data sets' packages. Where there is no GPU, `.cuda()` does nothing. An
    operator that we lack can be imported, and raises an Error with its name when it is called.

    Returns:
        The full names of the modules, classes and functions that are replaced on import.
    """
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
        absent.provide()
        # Every operator needs numba. Loaded now, it is shared with a DataLoader's forked workers.
        importlib.import_module("onnx_bev._compute.jit")
    compiled = [name for project in PROJECTS for name in project.extensions]
    replaced = [
        f"{module}.{name}"
        for project in PROJECTS
        for module, names in project.replacements.items()
        for name in names
    ]
    return [*compiled, *replaced, *replace_spconv()]
