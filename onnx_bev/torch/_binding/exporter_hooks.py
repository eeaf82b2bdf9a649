"""Wrapping private functions of PyTorch's exporters, where they have no hook.

It happens on import, so that a plain `torch.onnx.export` works. But a function that is gone stops
only the export that needs it.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from onnx_bev._private_names import NameIsGone, private


class Patch:
    """Calls of the function `module:name` become `wrapper(original, *args)`."""

    def __init__(self, name: str, feature: str, wrapper: Callable[..., Any]) -> None:
        self._name, self._feature = name, feature
        try:
            self.original = private(name, feature)
        except NameIsGone:
            self.original = None
            return

        @functools.wraps(self.original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(self.original, *args, **kwargs)

        owner_name, _, attribute = name.replace(":", ".").rpartition(".")
        owner = private(owner_name, feature)
        # A class method's `original` is bound to its class already.
        setattr(owner, attribute, staticmethod(wrapped) if isinstance(owner, type) else wrapped)

    def require(self) -> None:
        if self.original is None:
            raise NameIsGone(self._name, self._feature)

    def warn(self) -> None:
        """For a feature that the user may be getting by another way."""
        warnings.warn(str(NameIsGone(self._name, self._feature)), stacklevel=2)
