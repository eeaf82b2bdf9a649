"""What goes into a detector and what comes out. Exporting and proving know no more than this."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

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


class Inputs(abc.ABC):
    @property
    @abc.abstractmethod
    def shapes(self) -> Shapes:
        """It is asked after `read`, since the frames may tell such things as an image's size."""

    @abc.abstractmethod
    def read(self, frames: Sequence[Frame], columns: int | None, fields: str | None) -> Examples:
        """Check the user's frames as a `Detector` would, and take their tensors."""

    @abc.abstractmethod
    def variations(self, examples: Sequence[Tensors]) -> dict[str, Tensors]:
        """More frames for the proof, made from the user's, under names for messages."""

    @abc.abstractmethod
    def metadata(self, examples: Sequence[Tensors]) -> dict[str, Any]:
        """The fields of `DetectorInfo` that describe the inputs."""

    def emptied(self, example: Tensors) -> Tensors | None:
        """A frame that must give no results, if there is such a thing."""
        return None

    def following(self, frame: Tensors, last_results: Tensors) -> Tensors:
        """A frame, with whatever the network remembers of the one before."""
        return frame


class Outputs(abc.ABC):
    comparison: Comparison
    noun: str
    """What the results are called in messages, such as "boxes"."""

    @abc.abstractmethod
    def shapes(self, results: Tensors) -> Shapes:
        """Given one frame's results, which tell such things as the width of a box."""

    @abc.abstractmethod
    def count(self, results: Tensors) -> int:
        """How much a frame's results give the proof to compare."""

    @abc.abstractmethod
    def metadata(self, results: Tensors) -> dict[str, Any]:
        """The fields of `DetectorInfo` that describe the outputs."""
