"""Patches for the view transformers that several projects have copied from each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from onnx_bev.torch._adapt.patches import Expression, Function, Patch
from onnx_bev.torch._detectors.cameras.lifting import Lifted
from onnx_bev.torch._proof.edges import before_rounding

_METRES, _PIXELS = 1e-3, 0.05
"""How far the file may put a point from where upstream does."""


def with_checked_positions(lift: Function) -> Function:
    """For a function that gives each pixel's position at each depth, which picks its cell."""

    def lift_and_check(*args: Any, **kwargs: Any) -> Tensor:
        return before_rounding("the lifted pixels' positions", lift(*args, **kwargs), _METRES)

    return lift_and_check


def checked_pixels(pixels: Tensor, image_size: Sequence[int]) -> Tensor:
    """A point behind the camera lands millions of pixels off, where rounding moves it by many.

    So a pair `[..., 2]` that is far off is scaled towards the image, and still lies outside it.
    """
    times_too_far = pixels.abs().amax(-1, keepdim=True) / (2 * max(image_size))
    near_the_image = pixels / times_too_far.clamp(min=1)
    return before_rounding("the points' pixels", near_the_image, _PIXELS)


def bevfusion_edges(with_geometry: str, with_depth_image: str) -> list[Patch]:
    """For the classes that have `get_geometry`, and the `forward` that draws the depth image."""
    pixels = "cur_coords[..., [1, 0]]"
    checked = Expression(pixels, f"checked_pixels({pixels}, self.image_size)", using=checked_pixels)
    return [
        Patch(f"{with_geometry}.get_geometry", wrap=with_checked_positions),
        Patch(f"{with_depth_image}.forward", checked),
    ]


def lifting_lazily(transform: str) -> Patch:
    features = "x[:, self.D : self.D + self.C]"
    product = f"depth.unsqueeze(1) * {features}.unsqueeze(2)"
    lazily = Expression(product, f"Lifted(depth, {features})", using=Lifted)
    return Patch(f"{transform}.get_cam_feats", lazily)
