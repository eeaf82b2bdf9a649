"""One version of one operator."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from onnx_bev._opdef.attributes import Attribute
from onnx_bev._opdef.checks import Check
from onnx_bev._opdef.shapes import Sizes
from onnx_bev._opdef.tensors import TensorSpec

DOMAIN = "onnx_bev"
MAX_ELEMENTS = 2**31


@dataclass(frozen=True, eq=False)
class Operator:
    """The signature and the meaning of a node, from opset `since` until its next version.

    A later version must give the same results for every node that was valid before it. So it may
    add optional inputs and attributes, whose absence keeps the old meaning. That lets a writer
    raise a file's opset for one node without rewriting the others.
    """

    name: str
    package: str
    """The folder of this version, from which `part` loads the rest on first use."""
    doc: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    attributes: tuple[Attribute, ...] = ()
    rule: Callable[[Sizes], None] | None = None
    """Whatever the shape patterns cannot say. It must allow for unknown sizes and attributes."""
    data_sizes: tuple[str, ...] = ()
    """The sizes in the outputs' patterns that depend on the data, unless `rule` sets them."""
    checks: tuple[Check, ...] = ()
    """Kernels check no bounds, so these must refuse every value that a kernel could misuse."""
    upstream: str = ""
    """Where the operator comes from, and how ours differs."""
    since: int = 1
    domain: str = DOMAIN

    @property
    def full_name(self) -> str:
        return f"{self.domain}::{self.name}"

    @property
    def is_custom(self) -> bool:
        """Whether a user defined it, with `onnx_bev.operator`."""
        return self.domain != DOMAIN

    @property
    def has_lowering(self) -> bool:
        return True

    @property
    def function_name(self) -> str:
        """The folder's name. It is unique to this version, and also names it in `torch.ops`."""
        return self.package.rpartition(".")[2]

    @property
    def array_function(self) -> str:
        """Its name in `functional`, for all versions. A later one's folder ends in its opset."""
        return self.function_name.removesuffix(f"_{self.since}")

    def outputs_share(self, size: str) -> bool:
        """Whether a named size is in the patterns of several outputs."""
        return sum(size in (spec.shape or ()) for spec in self.outputs) > 1

    @functools.cache  # noqa: B019 - operators live as long as the process
    def part(self, name: str) -> ModuleType:
        """A module of the operator's folder: `kernel`, `reference`, `lowering` or `cases`."""
        return importlib.import_module(f"{self.package}.{name}")
