"""What an operator's `ascend.py` works with."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from onnx_bev._errors import InputError
from onnx_bev._shapes import Dim, Sizes, known

WORKSPACE = "workspace 16 MiB"


@dataclass
class Plan:
    """One node on one NPU. An operator's `describe(plan)` adds to `problems` and returns the work split."""

    sizes: Sizes
    dtypes: Mapping[str, str | None]
    cores: int
    ub_bytes: int
    problems: list[str] = field(default_factory=list)

    def size(self, name: str) -> int:
        return self.fixed(self.sizes[name], name)

    def fixed(self, dim: Dim, name: str) -> int:
        if not known(dim):
            advice = f"pass --dim {dim}=SIZE" if dim else "give the model's inputs fixed sizes with --dim"
            raise InputError(f"size {name} is not fixed, so the node cannot be planned; {advice}")
        return dim

    def dtype(self, name: str) -> str:
        if (dtype := self.dtypes[name]) is None:
            raise InputError(f"the type of input {name!r} is unknown, so the node cannot be planned")
        return dtype


def fields(tiling: Any) -> str:
    return " ".join(f"{name}={value}" for name, value in dataclasses.asdict(tiling).items())
