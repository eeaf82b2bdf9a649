"""Example calls of an operator, which feed both the tests and the reference page."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_bev._opdef.tensors import Array


@dataclass(frozen=True)
class Case:
    """One call."""

    name: str
    inputs: Mapping[str, Array]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    expected: Mapping[str, Any] = field(default_factory=dict)
    """Outputs that were worked out from the definition, not by code."""
    error: str = ""
    """For a call that must be refused: a part of the message."""

    def but(self, name: str, error: str = "", **changes: Any) -> Case:
        """The same call with some inputs or attributes replaced.

        An array replaces an input as it is. A list takes the type of the input that it replaces.
        """
        inputs, attrs = dict(self.inputs), dict(self.attrs)
        for key, value in changes.items():
            if isinstance(value, np.ndarray):
                inputs[key] = value
            elif key in inputs:
                inputs[key] = np.array(value, inputs[key].dtype)
            else:
                attrs[key] = value
        return Case(name, inputs, attrs, error=error)
