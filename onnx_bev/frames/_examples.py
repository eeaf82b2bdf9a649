"""The frames with which a detector is exported."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnx_bev._detector_info import Column, PointFormat
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._points.formulas import parse_arguments
from onnx_bev.frames._points.preparing import PointInput, prepare_points
from onnx_bev.frames._points.ranges import data_set_columns, describe_columns
from onnx_bev.frames._readers.paths import Choices, is_recorded, open_source

FrameSource = str | os.PathLike[str] | Frame | Array
"""A path as for `read_frames`, a frame, or its points."""
FrameSources = FrameSource | Iterable[FrameSource]

_RECORDED_EXAMPLES, _RECORDED_SPAN = 4, 100


class Examples(NamedTuple):
    points: dict[str, Array]
    """Each frame's points as the detector takes them, under a name for messages."""
    columns: list[Column]
    """The columns' ranges, for the detector's metadata."""
    notes: list[str]
    """How the frames were read. Each line starts with its frame's name."""
    warnings: list[str]
    """What seems to be wrong with them, in the same form."""


def named(frames: Iterable[Frame]) -> dict[str, Frame]:
    """Each frame under a name of its own, for messages."""
    by_name: dict[str, Frame] = {}
    for number, frame in enumerate(frames, 1):
        is_new = frame.path and str(frame.path) not in by_name
        by_name[str(frame.path) if is_new else f"frame {number}"] = frame
    return by_name


def read_examples(
    frames: FrameSources,
    point_format: PointFormat,
    *,
    columns: int | None = None,
    fields: str | None = None,
) -> Examples:
    """Read and check frames as a `Detector` would, against what the config tells of its points.

    Args:
        frames: One source or several.
        point_format: What the detector takes.
        columns: As for `Detector`.
        fields: As for `Detector`.

    Raises:
        InputError: A frame cannot be read or does not fit the detector, or none has a point.
    """
    formulas = parse_arguments(columns, fields)
    target = PointInput(len(point_format.columns), point_format, data_set_columns(point_format))
    points: dict[str, Array] = {}
    notes, doubts = [], []
    for name, frame in named(frames_of(frames)).items():
        prepared = prepare_points(frame, target, columns, formulas)
        points[name] = prepared.points
        notes += [f"{name}: {line}" for line in prepared.notes]
        doubts += [f"{name}: {line}" for line in prepared.warnings]
    if not any(map(len, points.values())):
        raise InputError("the sweeps hold no points, so the proof would be empty")
    return Examples(points, describe_columns(point_format, list(points.values())), notes, doubts)


def examples_in(
    path: Path, choices: Choices, warn: Callable[[str], None] = warnings.warn
) -> list[Frame]:
    """A path's frames. Of a recording or a data set, four from among its first hundred."""
    source = open_source(path, choices)
    entries = source.entries()
    if is_recorded(source.path):
        span = min(len(source.names), _RECORDED_SPAN)
        step = max(span // _RECORDED_EXAMPLES, 1)
        # The last frame of each step, since the very first has no earlier sweeps.
        entries = itertools.islice(entries, step - 1, step * _RECORDED_EXAMPLES, step)
    frames = [source.read(entry) for entry in entries]
    for text in source.new_warnings():
        warn(text)
    return frames


def frames_of(sources: FrameSources) -> Iterator[Frame]:
    """Each frame that the sources name or hold."""
    if isinstance(sources, str | os.PathLike):
        yield from examples_in(Path(sources), Choices())
    elif isinstance(sources, Frame):
        yield sources
    elif hasattr(sources, "__array__"):  # NumPy's, or a tensor
        yield Frame(np.asarray(sources))
    elif isinstance(sources, Iterable):
        for source in sources:
            yield from frames_of(source)
    else:
        raise InputError(f"'frames' holds {sources!r:.60}, expected a path, a Frame or an array")
