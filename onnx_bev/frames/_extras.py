"""The packages that only some formats need."""

from __future__ import annotations

import importlib.util

from onnx_bev._errors import Error

_EXTRA_BY_PACKAGE = {
    "laspy": "formats",
    "pyarrow": "formats",
    "rerun": "rerun",
    "rosbags": "ros",
    "trimesh": "formats",
}


def require(package: str, purpose: str) -> None:
    """Raise an Error that says what to install, if a package is absent."""
    if importlib.util.find_spec(package) is None:
        command = f'pip install ".[{_EXTRA_BY_PACKAGE[package]}]"'
        raise Error(f"{purpose} needs the package {package}: run {command} in onnx_bev's folder")
