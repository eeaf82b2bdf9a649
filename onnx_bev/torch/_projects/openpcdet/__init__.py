"""OpenPCDet."""

from __future__ import annotations

import importlib.util

from onnx_bev.torch._adapt.project import Contents, Project
from onnx_bev.torch._projects.openpcdet import cameras, configs, operators, patches


def _substitute(module: str, is_found: bool) -> Contents | None:
    if module == "pcdet.version" and not is_found:  # its installer writes this one
        return {"__version__": "0.6.0"}
    # This one compiles calls of the package av2 on import, so a placeholder for that will not do.
    if module == "pcdet.datasets.argo2.argo2_dataset" and not importlib.util.find_spec("av2"):
        return {}
    return None


PROJECT = Project(
    name="OpenPCDet",
    package="pcdet",
    extensions=operators.EXTENSIONS,
    replacements=operators.REPLACEMENTS,
    substitute=_substitute,
    install='pip install ".[openpcdet]"',
    config_keys=("_BASE_CONFIG_", "CLASS_NAMES", "DATA_CONFIG", "MODEL"),
    read_config=configs.read,
    build=cameras.build,
    weights_key="model_state",
    patches=patches.PATCHES,
)
