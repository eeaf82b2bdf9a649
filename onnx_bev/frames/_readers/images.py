"""A camera's image in a file."""

from __future__ import annotations

from pathlib import Path

from PIL import Image

from onnx_bev._array_files import reading
from onnx_bev._errors import InputError


def as_rgb(image: Image.Image) -> Image.Image:
    """Grey goes into all three colours. Of 16-bit colour, Pillow has read the upper 8 bits."""
    if not isinstance(image, Image.Image):
        raise InputError(f"the image is a {type(image).__name__}; use PIL.Image.fromarray")
    if image.mode.startswith(("I", "F")):
        raise InputError(
            "the image is grey with more than 8 bits, and does not say which value is white. "
            "Save it with 8 bits"
        )
    if image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema() != (
        255,
        255,
    ):
        raise InputError("the image has transparent pixels, whose colours mean nothing")
    return image if image.mode == "RGB" else image.convert("RGB")


def read_image(path: Path) -> Image.Image:
    with reading(path), Image.open(path) as image:
        return as_rgb(image).copy()  # which outlives the file
