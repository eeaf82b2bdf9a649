"""A camera's image in a file."""

from __future__ import annotations

from pathlib import Path

from PIL import Image

from onnx_bev._array_files import reading


def read_image(path: Path) -> Image.Image:
    with reading(path), Image.open(path) as image:
        return image.convert("RGB")
