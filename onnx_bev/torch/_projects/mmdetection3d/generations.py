"""Checking that the importable OpenMMLab packages are of one generation, before any is imported."""

from __future__ import annotations

import importlib.util
from pathlib import Path

from onnx_bev._errors import Error

OLD_PACKAGES = ("mmcv", "mmdet", "mmseg")
RECIPE = (
    'pip install ".[mmdet3d]" && pip install --no-deps --no-build-isolation --target mmcv1 '
    "mmcv==1.7.0 mmdet==2.28.2 mmsegmentation==0.30.0 mmdet3d==1.0.0rc4"
)
_HOW = (
    "MMCV 1.x cannot be installed beside 2.x, so it gets a folder of its own. In onnx_bev's folder "
    f"run\n  {RECIPE}\nand then export with that folder, mmcv1, on PYTHONPATH"
)
_ONLY_IN_THE_OLD = {"mmcv": "runner", "mmdet": "core", "mmdet3d": "core", "mmseg": "core"}
"""A subpackage that each lost when it moved to MMEngine."""


def is_old(package: str) -> bool | None:
    """None if it is not installed."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return None
    return Path(spec.origin).with_name(_ONLY_IN_THE_OLD[package]).joinpath("__init__.py").is_file()


def require_old(config: Path) -> None:
    for package in OLD_PACKAGES:
        if not (found := is_old(package)):
            state = "is not installed" if found is None else "is a later release"
            raise Error(
                f"{config} needs MMCV 1.x and the packages for it, but {package} {state}. {_HOW}"
            )


def require_new(config: Path) -> None:
    for package in ("mmcv", "mmdet"):
        if is_old(package):
            raise Error(
                f"the MMDetection3D found for {config} is 1.1 or later, but {package} is a "
                "release for MMCV 1.x. For a config of 1.1 or later, take the old packages off "
                f"PYTHONPATH. For an older one, install them all. {_HOW}"
            )


def older_config(config: Path) -> Error:
    """The error for a config of the old generation, where only the new one is found."""
    return Error(
        f"{config} has data.test and no test_dataloader, so it is a config of an older release "
        "than MMDetection3D 1.1, or of another project. Of those only BEVDet, FlashOCC and "
        f"BEVFormer are supported. For these, {_HOW}"
    )
