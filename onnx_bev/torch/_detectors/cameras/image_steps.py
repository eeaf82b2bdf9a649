"""Learning what a data pipeline does to images, by watching it work on noise.

Each project has its own classes for the same few steps: resize, crop, reorder the colours,
normalise and pad. So we know none of those classes. We note the calls that reach Pillow and OpenCV,
and repeat them on the same noise. What then remains between our pixels and upstream's must be a
factor and an offset for each colour, and a border. If it is anything else, the pipeline is refused.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.torch._adapt.checkouts import refuse
from onnx_bev.torch._detectors.cameras.resizing import (
    PILLOW_KERNELS,
    Crop,
    OpenCvResize,
    PillowResize,
)

Step = Callable[[Tensor], Tensor]

_GREY_LEVELS_OFF = 0.05
"""Rounding in float32 stays far below this, and any other kernel goes far above it."""
_PIXELS_TO_FIT = 20_000


def _cannot_follow(what: str) -> InputError:
    why = "the file can resize linearly or bicubically, crop, reorder colours, normalise and pad"
    return refuse(f"a test pipeline that {what}", why)


@contextlib.contextmanager
def watching() -> Iterator[list[Step]]:
    """Gives a list that fills with the calls that change an image's size, each of them once."""
    steps: list[Step] = []
    resize, crop = Image.Image.resize, Image.Image.crop

    def note(step: Step) -> None:
        if step not in steps:  # each camera's image goes through the same ones
            steps.append(step)

    def pillow_resize(image: Any, size: Any, resample: Any = None, **kwargs: Any) -> Any:
        resample = Image.Resampling.BICUBIC if resample is None else resample
        if resample not in PILLOW_KERNELS:
            raise _cannot_follow(f"resizes with Pillow's {Image.Resampling(resample).name}")
        resized = resize(image, size, resample, **kwargs)
        note(PillowResize.like(image, resized.size, resample))
        return resized

    def pillow_crop(image: Any, box: Any) -> Any:
        note(Crop(image.size, tuple(int(round(side)) for side in box)))  # noqa: RUF046
        return crop(image, box)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(Image.Image, "resize", pillow_resize))
        stack.enter_context(mock.patch.object(Image.Image, "crop", pillow_crop))
        if opencv := sys.modules.get("cv2"):
            stack.enter_context(mock.patch.object(opencv, "resize", _noting(opencv.resize, note)))
        yield steps


def _noting(resize: Callable[..., Array], note: Callable[[Step], None]) -> Callable[..., Array]:
    def opencv_resize(image: Array, *args: Any, **kwargs: Any) -> Array:
        resized = resize(image, *args, **kwargs)
        if resized.shape != image.shape:
            size, new_size = ((item.shape[1], item.shape[0]) for item in (image, resized))
            note(OpenCvResize(size, new_size, image.dtype == np.uint8))
        return resized

    return opencv_resize


@dataclass
class ImageSteps:
    """From uint8 RGB images `[N, H, W, 3]` to the float32 `[N, 3, h, w]` that a network gets."""

    sizing: Sequence[Step]
    colours: list[int]
    """For each of the network's channels, which of red, green and blue it is made from."""
    factors: Tensor
    offsets: Tensor
    border: tuple[int, int]
    """Its width at the right, and at the bottom."""
    border_value: float

    def __call__(self, images: Tensor) -> Tensor:
        for step in self.sizing:
            images = step(images)
        planes = images.permute(0, 3, 1, 2)[:, self.colours].float() * self.factors + self.offsets
        if not any(self.border):
            return planes
        right, bottom = self.border
        return torch.nn.functional.pad(planes, (0, right, 0, bottom), value=self.border_value)


def _fit_colours(ours: Array, theirs: Array) -> tuple[list[int], Array, Array]:
    """For pixels `[P, 3]`: each of their channels' source among ours, its factor and its offset."""
    every = max(len(ours) // _PIXELS_TO_FIT, 1)
    ours, theirs = ours[::every].astype(np.float64), theirs[::every].astype(np.float64)
    mixing, *_ = np.linalg.lstsq(np.column_stack([ours, np.ones(len(ours))]), theirs, rcond=None)
    colours = np.abs(mixing[:3]).argmax(0)
    lines = [np.polyfit(ours[:, own], theirs[:, slot], 1) for slot, own in enumerate(colours)]
    factors, offsets = np.round(lines, 10).T  # so that 1 and 0 are exact
    return colours.tolist(), factors, offsets


def learn(noise: Tensor, sizing: Sequence[Step], loaded: Tensor) -> ImageSteps:
    """The steps that make `loaded` `[N, 3, h, w]` of `noise`, given the calls that were watched."""
    sized = noise[:1]
    for step in sizing:
        if (sized.shape[2], sized.shape[1]) != step.size:  # type: ignore[attr-defined]
            raise _cannot_follow("changes an image's size in another way")
        sized = step(sized)
    _, height, width, _ = sized.shape
    border = loaded.shape[3] - width, loaded.shape[2] - height
    if len(loaded) != len(noise) or min(border) < 0:
        raise _cannot_follow("changes the images' number or size in another way")

    theirs = loaded[0, :, :height, :width].permute(1, 2, 0)
    colours, *line = _fit_colours(sized.reshape(-1, 3).numpy(), theirs.reshape(-1, 3).numpy())
    factors, offsets = (torch.tensor(part, dtype=torch.float32).reshape(3, 1, 1) for part in line)
    steps = ImageSteps(sizing, colours, factors, offsets, border, float(loaded[0, 0, -1, -1]))
    if not ((steps(noise) - loaded).abs() <= _GREY_LEVELS_OFF * factors.abs()).all():
        raise _cannot_follow("changes the pixels in another way")
    return steps
