"""What goes into a detector and what comes out. Exporting and proving know no more than this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from onnx_bev._opdef import Array
from onnx_bev.frames._frame import Frame
from onnx_bev.torch._proof.comparison import Comparison

Tensors = list[Array]
"""One frame's inputs, or its outputs, in the file's order."""
Shapes = dict[str, tuple[int | str, ...]]
"""Each tensor's name and its shape in the file. Sizes with the same name are equal."""


class Examples(NamedTuple):
    """The user's frames, as a detector takes them."""

    tensors: dict[str, Tensors]
    """By a name for messages."""
    notes: list[str]
    """How they were read."""
    warnings: list[str]


class Inputs(Protocol):
    shapes: Shapes

    def read(self, frames: Sequence[Frame], columns: int | None, fields: str | None) -> Examples:
        """Check the user's frames as a `Detector` would, and take their tensors."""

    def variations(self, examples: Sequence[Tensors]) -> dict[str, Tensors]:
        """More frames for the proof, made from the user's, under names for messages."""

    def emptied(self, example: Tensors) -> Tensors | None:
        """A frame that must give no results, if there is such a thing."""

    def metadata(self, examples: Sequence[Tensors]) -> dict[str, Any]:
        """The fields of `DetectorInfo` that describe the inputs."""


class Outputs(Protocol):
    comparison: Comparison
    noun: str
    """What the results are called in messages, such as "boxes"."""

    def shapes(self, results: Tensors) -> Shapes:
        """Given one frame's results, which tell such things as the width of a box."""

    def count(self, results: Tensors) -> int:
        """How much a frame's results give the proof to compare."""

    def metadata(self, results: Tensors) -> dict[str, Any]:
        """The fields of `DetectorInfo` that describe the outputs."""
