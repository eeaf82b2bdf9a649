"""What an operator's `ascend.py` works with."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from onnx_bev._errors import InputError
from onnx_bev._opdef.shapes import Sizes, known


@dataclass
class NpuNode:
    """One node on one NPU.

    An operator's `describe(node)` returns its work split as text, and adds the limits that the
    node breaks to `problems`.
    """

    sizes: Sizes
    dtypes: Mapping[str, str | None]
    cores: int
    ub_bytes: int
    problems: list[str] = field(default_factory=list)

    def size(self, name: str) -> int:
        """A named size or an attribute, which must be fixed."""
        dim = self.sizes[name]
        if known(dim):
            return dim
        advice = (
            f"pass --dim {dim}=SIZE" if dim else "give the model's inputs fixed sizes with --dim"
        )
        raise InputError(f"size {name} is not fixed, so the node cannot be planned; {advice}")

    def dtype(self, name: str) -> str:
        """An input's element type, which must be known."""
        if (dtype := self.dtypes[name]) is None:
            raise InputError(
                f"the type of input {name!r} is unknown, so the node cannot be planned"
            )
        return dtype


def describe_tiling(tiling: Any, *extras: str) -> str:
    """The fields of a result of `onnx_bev.tiling`, and the attributes named in `extras`."""
    names = [item.name for item in dataclasses.fields(tiling)]
    return " ".join(f"{name}={getattr(tiling, name)}" for name in (*names, *extras))


def describe_workspace(tiling: Any) -> str:
    return f"workspace {tiling.workspace_bytes >> 20} MiB"
