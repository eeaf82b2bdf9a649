"""Private names of other libraries, which any new release of theirs may drop.

Each is looked up by the feature that needs it, so that the rest of the package works without it.
"""

from __future__ import annotations

import pkgutil
import sys
from typing import Any

from onnx_bev._errors import Error

TESTED = {"numba": "0.68", "onnxruntime": "1.32", "torch": "2.13"}


class NameIsGone(Error):
    """A library lacks a private name."""

    def __init__(self, name: str, feature: str) -> None:
        name = name.replace(":", ".")
        library = name.partition(".")[0]
        installed = getattr(sys.modules.get(library), "__version__", "")
        super().__init__(
            f"{feature} needs {name}, which {library} {installed} does not have. "
            f"onnx_bev was tested with {library} {TESTED[library]}"
        )


def private(name: str, feature: str) -> Any:
    """The object called `module:attribute`. `feature` starts the error's sentence if it is gone."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        raise NameIsGone(name, feature) from None
