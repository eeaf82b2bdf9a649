"""Reading a scene.json, and fitting a scene's cameras to a network."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._readers.bins import read_bin
from onnx_bev.geometry import Grid, Ranks, camera_ranks
from onnx_bev.streets import CLASSES, Scene


def network_images(
    scene: Scene, height: int, width: int
) -> tuple[list[Image.Image], list[float], list[int]]:
    """Scale each image to `width` and keep its bottom rows, as BEVDet does.

    Returns the images, their scales, and how many scaled rows were cut from the top of each.
    """
    images, scales, tops = [], [], []
    for image in scene.images:
        scale = width / image.width
        scaled_height = max(round(image.height * scale), 1)
        top = scaled_height - height
        # Only the rows that stay are scaled: a thin image would be enormous as a whole.
        kept = (0, image.height * max(top, 0) / scaled_height, image.width, image.height)
        scaled = image.resize((width, min(scaled_height, height)), box=kept)
        images.append(scaled.crop((0, min(top, 0), width, scaled.height)))  # pads a short one
        scales.append(scale)
        tops.append(top)
    return images, scales, tops


def network_cameras(
    scene: Scene, size: tuple[int, int], feature_size: tuple[int, int], depths: Array, grid: Grid
) -> tuple[list[Image.Image], Array, Ranks]:
    """The images at a network's input size, their intrinsics at that size, and their ranks."""
    images, scales, tops = network_images(scene, *size)
    resizings = [
        [[scale, 0, 0], [0, scale, -top], [0, 0, 1]]
        for scale, top in zip(scales, tops, strict=True)
    ]
    intrinsics = np.array(resizings) @ scene.cam2img
    ranks = camera_ranks(
        intrinsics,
        scene.cam2lidar,
        input_size=size,
        feature_size=feature_size,
        depths=depths,
        grid=grid,
    )
    return images, intrinsics, ranks


def _numbers(entries: list[dict[str, Any]], key: str, *shape: int) -> Array:
    for entry in entries:
        try:
            good = np.shape(entry[key]) == shape and np.isfinite(np.array(entry[key], float)).all()
        except (TypeError, ValueError, OverflowError):
            good = False
        if not good:
            expected = f"{' x '.join(map(str, shape))} numbers" if shape else "a number"
            raise ValueError(f"{key!r} is {entry[key]!r:.60}, expected {expected}")
    return np.array([entry[key] for entry in entries], float).reshape(-1, *shape)


def _json_file(path: Path) -> Path:
    return path / "scene.json" if os.path.isdir(path) else path


def files(path: Path) -> Iterator[Path]:
    """A scene's JSON file, and those that it names."""
    path = _json_file(path)
    yield path
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        scene = json.loads(path.read_bytes())  # `read` reports what is wrong with it
        yield path.parent / scene["lidar"]["file"]
        yield from (path.parent / camera["image"] for camera in scene["cameras"])


def read(path: Path) -> Scene:
    """docs/cli.md describes the format."""
    path = _json_file(path)
    try:
        scene = json.loads(path.read_bytes())
        cameras, boxes = scene["cameras"], scene["boxes"]
        (columns,) = _numbers([scene["lidar"]], "columns")
        labels = _numbers(boxes, "label")
        if not cameras or columns < 3 or columns % 1:
            raise ValueError("it needs a camera, and a lidar with 3 or more columns")
        if not np.isin(labels, range(-1, len(CLASSES))).all():
            raise ValueError(f"labels must be whole numbers from -1 to {len(CLASSES) - 1}")
        return Scene(
            [Image.open(path.parent / camera["image"]).convert("RGB") for camera in cameras],
            _numbers(cameras, "cam2img", 3, 3),
            np.linalg.inv(_numbers(cameras, "lidar2cam", 4, 4)),
            read_bin(path.parent / scene["lidar"]["file"]).reshape(-1, int(columns))[:, :3],
            _numbers(boxes, "box", 7).astype(np.float32),
            labels.astype(np.int32),
        )
    except json.JSONDecodeError as error:
        raise InputError(f"cannot read {path}: it is not plain JSON: {error}") from None
    except KeyError as error:
        raise InputError(f"cannot read {path}: an entry lacks the key {error}") from None
    except (OSError, ValueError, TypeError, RecursionError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
