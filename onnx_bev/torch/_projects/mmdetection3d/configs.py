"""Reading MMDetection3D's configs, with the modules that they import."""

from __future__ import annotations

import ast
import contextlib
import importlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

from onnx_bev.torch._adapt.checkouts import add_users_module, not_supported, put_on_the_path, refuse
from onnx_bev.torch._adapt.project import add_to_project
from onnx_bev.torch._projects.mmdetection3d import generations

_LOADERS = ("test_dataloader", "val_dataloader")
"""People with no test split set the first to None."""


def type_name(settings: Mapping[str, Any]) -> str:
    """A config names a class by a string, such as "mmdet.FPN", or in its newer form by itself."""
    kind = settings["type"]
    return kind.rpartition(".")[2] if isinstance(kind, str) else kind.__name__


def data_sets_of(settings: Any) -> Iterator[Any]:
    """A dataloader's data sets, inside any wrappers such as RepeatDataset and ConcatDataset."""
    if "dataset" in settings:
        yield from data_sets_of(settings["dataset"])
    elif "datasets" in settings:
        for part in settings["datasets"]:
            yield from data_sets_of(part)
    elif settings:
        yield settings


def is_legacy(config: Any) -> bool:
    """Whether a config is for a release before 1.1, which brought dataloaders."""
    return not any(config.get(key) for key in _LOADERS) and "test" in (config.get("data") or {})


def test_set(config: Any) -> Any:
    """The settings of the data set whose pipeline the file follows."""
    if is_legacy(config):
        return config["data"]["test"]
    key = next(key for key in _LOADERS if config.get(key))
    first, *others = data_sets_of(config[key])
    if any(other.get("pipeline") != first.get("pipeline") for other in others):
        why = "keep only the one that the file is for"
        raise refuse(f"a {key} that joins data sets with different pipelines", why)
    return first


def _without_pretraining(settings: Any) -> Any:
    if isinstance(settings, list | tuple):
        return type(settings)(map(_without_pretraining, settings))
    if not isinstance(settings, dict):
        return settings
    starting_points = {key: None for key in ("init_cfg", "pretrained") if settings.get(key)}
    parts = {key: _without_pretraining(part) for key, part in settings.items()}
    return type(settings)(parts | starting_points)


def for_testing(model: Any) -> Any:
    """A copy of a network's settings, without what only training needs.

    Some constructors load the weights that training starts from, and the assigners in `train_cfg`
    ask for operators that we lack.
    """
    model = _without_pretraining(model)
    if "train_cfg" in model:
        model["train_cfg"] = None
    return model


def _open_past_a_bom(file: str, mode: str = "r", encoding: str | None = None) -> Any:
    """Python takes a source file that starts with a byte order mark, and mmengine would not."""
    return open(file, mode, encoding="utf-8-sig" if mode == "r" else encoding)


def _imported_by(path: Path) -> list[str]:
    """The modules that a config in Python imports at its top."""
    statements = ast.parse(path.read_bytes(), path).body if path.suffix == ".py" else []
    imports = (node for node in statements if isinstance(node, ast.ImportFrom) and not node.level)
    return [str(node.module) for node in imports]


def _parse(path: Path) -> Any:
    from mmengine import Config

    imported = _imported_by(path)
    try:
        with mock.patch("mmengine.config.config.open", _open_past_a_bom, create=True):
            return Config.fromfile(path, import_custom_modules=False)
    except RuntimeError as error:
        if str(error) or not imported:
            raise
        # MMEngine only notes what a config imports, and refuses a call of that without a word.
        evidence = f"it calls what it imports from {', '.join(imported)}, as no MMEngine config may"
        raise not_supported(path, evidence) from None


def _refuse_other_kinds(config: Any, path: Path) -> None:
    if not config.get("model"):
        raise not_supported(path, "it has no model")
    if config.get("default_scope") not in (None, "mmdet3d") and not config.get("custom_imports"):
        raise not_supported(path, f"its default_scope is {config.default_scope!r}")
    if any(config.get(key) for key in _LOADERS):
        return
    if is_legacy(config):
        raise generations.older_config(path)
    raise not_supported(path, f"it has no {' and no '.join(_LOADERS)}")


def _import_modules(config: Any, path: Path) -> None:
    """The project's, and the user's that the config names."""
    for name in ("models", "datasets"):
        importlib.import_module(f"mmdet3d.{name}")
    custom = config.get("custom_imports") or {}
    names = custom.get("imports") or []
    names = [names] if isinstance(names, str) else list(names)
    if config.get("plugin_dir"):
        names.append(".".join(Path(config.plugin_dir).parts))
    allowed = [ImportError] if custom.get("allow_failed_imports") else []
    for name in names:
        add_users_module("mmdet3d", name, path)
        with contextlib.suppress(*allowed):
            importlib.import_module(name)


def _read_legacy(path: Path) -> Any:
    if b"mmdet3d::" in path.read_bytes():  # only MMEngine knows such a base
        generations.require_new(path)
    generations.require_old(path)
    for package in generations.OLD_PACKAGES:  # they import torchvision, and use old NumPy's names
        add_to_project("mmdet3d", package)
    from mmcv import Config, ConfigDict

    config = ConfigDict(Config.fromfile(str(path), import_custom_modules=False).items())
    if not config.get("model") or not is_legacy(config):
        raise not_supported(path, "it lacks model or data.test, which its old mmdet3d needs")
    _import_modules(config, path)
    return config


def read(path: Path) -> Any:
    put_on_the_path("mmdet3d", path, clone="mmdetection3d")
    if generations.is_old("mmdet3d"):
        return _read_legacy(path)
    generations.require_new(path)
    from mmengine import ConfigDict, init_default_scope

    config = _parse(path)
    _refuse_other_kinds(config, path)
    _import_modules(config, path)
    init_default_scope(config.get("default_scope") or "mmdet3d")
    return ConfigDict(config.items())
