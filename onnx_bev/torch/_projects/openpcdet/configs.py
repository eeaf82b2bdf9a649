"""Reading OpenPCDet's configs."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from onnx_bev._errors import InputError
from onnx_bev.torch._adapt.checkouts import not_supported, put_on_the_path

_BASE = "_BASE_CONFIG_"


def _import_project(config: Path) -> Path:
    """Returns the checkout."""
    root = put_on_the_path("pcdet", config)
    if root is None:
        raise InputError(
            f"{config} is a config of OpenPCDet, but no folder above it holds the package pcdet, "
            "and none on PYTHONPATH does. Keep the config in your clone of OpenPCDet, or put that "
            "clone on PYTHONPATH"
        )
    # It asks git for its version in the current folder, and git complains if that is another.
    with mock.patch.dict(os.environ, GIT_DIR=str(root / ".git")):
        for name in ("config", "datasets", "models"):
            importlib.import_module(f"pcdet.{name}")
    return root


def sections(settings: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a config."""
    if isinstance(settings, dict):
        yield settings
    if isinstance(settings, dict | list):
        for part in settings.values() if isinstance(settings, dict) else settings:
            yield from sections(part)


def _base_config(name: str, config: Path, root: Path) -> Path:
    """Upstream opens it from the current folder. Failing that, try where training may have started.

    The folders above the config come before the checkout, since a user's edited copy of `cfgs/`
    has the same names as the stock one.
    """
    for folder in (Path(), *config.absolute().parents, root / "tools", root):
        if (folder / name).is_file():
            return folder / name
    raise InputError(
        f"{config} has the {_BASE} {name!r}, which is not in the current folder, above the "
        f"config or in {root}; start in the folder that training was started in"
    )


def read(path: Path) -> Any:
    root = _import_project(path)
    import yaml
    from easydict import EasyDict
    from pcdet.config import merge_new_config

    settings = yaml.safe_load(path.read_bytes())
    for section in (section for section in sections(settings) if _BASE in section):
        section[_BASE] = str(_base_config(section[_BASE], path, root))
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a config of OpenPCDet")
    config = EasyDict()
    merge_new_config(config, settings)
    if missing := [key for key in ("CLASS_NAMES", "DATA_CONFIG", "MODEL") if key not in config]:
        raise not_supported(path, f"it has no {' and no '.join(missing)}")
    return _on_the_test_set(config)


def _on_the_test_set(config: Any) -> Any:
    """Forks for domain adaptation train on DATA_CONFIG, and test on a target with its own steps."""
    if target := config.get("DATA_CONFIG_TAR"):
        config.DATA_CONFIG = target
        config.CLASS_NAMES = target.get("CLASS_NAMES", config.CLASS_NAMES)
    return config
