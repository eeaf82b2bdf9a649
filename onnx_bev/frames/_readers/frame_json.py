"""A frame as a JSON file that names its sweep and its images; see docs/recordings.md."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnx_bev._array_files import reading
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._detections import Detections, true_boxes
from onnx_bev.frames._frame import Camera, Frame
from onnx_bev.frames._readers.images import read_image
from onnx_bev.frames._readers.sweeps import read_sweep


def read_frame_json(path: Path) -> Frame:
    with _opened(path) as saved:
        lidar = saved.get("lidar", {}) if "cameras" in saved else saved["lidar"]
        has_points = "file" in lidar or not saved.get("cameras")
        return Frame(
            _points(lidar, path.parent) if has_points else None,
            [_camera(entry, n, path.parent) for n, entry in enumerate(saved.get("cameras", []))],
            time=float(_numbers(saved, "time")) if "time" in saved else None,
            pose=_pose(saved),
            path=path,
            scene=str(saved["scene"]) if "scene" in saved else None,
            lidar2ego=_numbers(lidar, "lidar2ego", 4, 4) if "lidar2ego" in lidar else None,
            can_bus=_numbers(saved, "can_bus", 18) if "can_bus" in saved else None,
            labelled=functools.partial(_labelled, path) if "boxes" in saved else None,
        )


def _labelled(path: Path) -> Detections:
    """Without the boxes of a negative label, which means "ignore"."""
    boxes, labels = read_labelled_boxes(path)
    with _opened(path) as saved:
        classes = dict(enumerate(saved.get("classes", [])))
    names = [str(classes.get(label, f"label {label:g}")) for label in labels[labels >= 0]]
    return true_boxes(boxes[labels >= 0], names)


def read_labelled_boxes(path: Path) -> tuple[Array, Array]:
    """The true boxes `[n, 7]` of a frame, and their labels as they are saved."""
    with _opened(path) as saved:
        boxes = [_numbers(entry, "box", 7) for entry in saved["boxes"]]
        labels = [_numbers(entry, "label") for entry in saved["boxes"]]
        return np.reshape(boxes, (-1, 7)), np.array(labels)


def named_files(path: Path) -> list[Path]:
    """The sweep and then the images that a JSON file names. Empty if it is not a frame's."""
    files = []
    with contextlib.suppress(InputError), _opened(path) as saved:
        if "file" in saved.get("lidar", {}):
            files.append(path.parent / saved["lidar"]["file"])
        files.extend(path.parent / entry["image"] for entry in saved.get("cameras", []))
    return files


def is_frame_json(path: Path) -> bool:
    """Whether a JSON file is a frame's, and not labels or results. A damaged frame counts."""
    try:
        text = path.read_bytes()
        if b'"cameras"' in text and any("image" in item for item in json.loads(text)["cameras"]):
            return True
        return b'"lidar"' in text and "file" in json.loads(text)["lidar"]
    except ValueError:
        return True
    except (OSError, LookupError, TypeError, RecursionError):
        return False


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The file's content. Any failure in using it becomes an error that names the file."""
    with reading(path):
        try:
            saved = json.loads(path.read_bytes())
            if not isinstance(saved, dict):
                raise ValueError("it is not a frame, which is an object with the key 'lidar'")
            yield saved
        except json.JSONDecodeError as error:
            raise ValueError(f"it is not plain JSON: {error}") from None
        except KeyError as error:
            raise ValueError(f"an entry lacks the key {error}") from None
        except OSError as error:
            if error.filename in (None, str(path)):
                raise
            raise ValueError(f"{error.filename}: {error.strerror}") from None


def _points(lidar: Mapping[str, Any], folder: Path) -> Array:
    columns = _numbers(lidar, "columns") if "columns" in lidar else None
    if columns is not None and (columns < 3 or columns % 1):
        raise ValueError(f"'columns' is {columns:g}, expected a whole number of at least 3")
    points = read_sweep(folder / lidar["file"])
    if columns is None or points.ndim != 1 or points.dtype.names:
        return points
    if len(points) % columns:
        raise ValueError(
            f"the {len(points)} values of {lidar['file']} do not divide into {columns:g} columns"
        )
    return points.reshape(-1, int(columns))


def _camera(entry: Mapping[str, Any], number: int, folder: Path) -> Camera:
    file = folder / entry["image"]
    file.stat()  # a missing image is an error at once, and is decoded only if it is used
    return Camera(
        str(entry.get("name", f"camera{number}")),
        functools.partial(read_image, file),
        _numbers(entry, "cam2img", 3, 3),
        np.linalg.inv(_numbers(entry, "lidar2cam", 4, 4)),
        _numbers(entry, "cam2ego", 4, 4) if "cam2ego" in entry else None,
    )


def _pose(saved: Mapping[str, Any]) -> Array | None:
    if "ego2global" not in saved or "lidar2ego" not in saved.get("lidar", {}):
        return None
    return _numbers(saved, "ego2global", 4, 4) @ _numbers(saved["lidar"], "lidar2ego", 4, 4)


def _numbers(entry: Mapping[str, Any], key: str, *shape: int) -> Array:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        values = np.array(entry[key], float)
        if values.shape == shape and np.isfinite(values).all():
            return values
    expected = f"{' x '.join(map(str, shape))} numbers" if shape else "a number"
    raise ValueError(f"{key!r} is {entry[key]!r:.60}, expected {expected}")
