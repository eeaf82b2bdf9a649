"""Writing a detector's file, proved on the user's sweeps and on frames made from them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch

from onnx_bev import _detector_info
from onnx_bev._detector_info import DetectorInfo
from onnx_bev._errors import Error
from onnx_bev._opdef import Array
from onnx_bev._passes.files.loading import load
from onnx_bev._passes.streamlining import streamline
from onnx_bev.frames._points.ranges import describe_columns
from onnx_bev.torch._detectors.loading import upstream_errors
from onnx_bev.torch._detectors.module import Detector
from onnx_bev.torch._export.source_lines import Line
from onnx_bev.torch._proof import exporting
from onnx_bev.torch._proof.flat_model import FlatModel
from onnx_bev.torch._proof.proof import Example, Proof

_OUTPUTS = ["boxes", "scores", "labels"]
_LEAST_ALLOWANCE = 1e-3
"""A millimetre. Showing that rounding explains a smaller error would take longer than the rest."""
_SHIFT = (0.83, -0.47, 0.03)
"""In metres, and no whole number of any usual cell, so that points meet other neighbours."""


@dataclass
class Report:
    """What the proof checked."""

    frames: list[str]
    matched: int
    unsettled: int
    largest_error: float
    guarded: list[Line]
    """The lines of upstream's whose answers the file checks on every run."""
    warnings: list[str]


def _shifted(points: Array, times: float) -> Array:
    moved = points.copy()
    moved[:, :3] += np.array(_SHIFT, np.float32) * times
    return moved


def _made_frames(sweeps: list[Array]) -> dict[str, Array]:
    """Three frames, from different sweeps as far as there are any."""
    first, second, third = (sweeps[number % len(sweeps)] for number in range(3))
    return {
        "a thinner frame": first[::7],
        "a denser frame": np.concatenate([second, _shifted(second, -0.3)]),
        "a shifted frame": _shifted(third, 1),
    }


def _describe(detector: Detector, sweeps: list[Array], box_width: int) -> DetectorInfo:
    point_format = detector.point_format
    return DetectorInfo.describe(
        detector.project,
        detector.classes,
        detector.box_convention,
        box_width,
        point_format,
        describe_columns(point_format, sweeps),
    )


def _finish(info: DetectorInfo, notes: list[str], path: Path) -> None:
    loaded = load(path)
    streamline(loaded)
    model = loaded.to_proto()
    _label(model, info, notes)
    onnx.save(model, path, format="protobuf")


def _label(model: onnx.ModelProto, info: DetectorInfo, notes: list[str]) -> None:
    """Add the metadata, and declare that the outputs share their rows."""
    onnx.helper.set_model_props(model, {_detector_info.KEY: info.to_json()})
    model.doc_string = "\n".join([f"A detector of {info.project}, from points to boxes.", *notes])
    points, boxes = ("N", len(info.columns)), ("M", len(info.box_columns))
    shapes: list[tuple[str | int, ...]] = [points, boxes, ("M",), ("M",)]
    for value, shape in zip((*model.graph.input, *model.graph.output), shapes, strict=True):
        value.type.CopyFrom(
            onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape)
        )


def _examples(
    model: FlatModel, sweeps: Mapping[str, Array], step: Callable[[str], object]
) -> tuple[list[Example], list[str]]:
    """Upstream's results, and the names of the made frames on which it fails."""
    examples, skipped = [], []
    for name, points in {**sweeps, **_made_frames(list(sweeps.values()))}.items():
        step(f"running upstream on {name}")
        try:
            with upstream_errors(f"upstream's detector fails on {name}"):
                examples.append(Example.run(model, name, [torch.from_numpy(points.copy())]))
        except Error:
            if name in sweeps:
                raise
            skipped.append(name)
    return examples, skipped


def count_steps(sweeps: int) -> int:
    """How often `export_detector` calls its `step`, at most."""
    return 2 * (sweeps + 3) + 2


def export_detector(
    detector: Detector, sweeps: Mapping[str, Array], path: Path, step: Callable[[str], object]
) -> Report:
    """Write the file, if it agrees with upstream's own code. `step` shows progress."""
    arrays = list(sweeps.values())
    traceable = FlatModel(detector, [torch.empty(0)])
    reference = FlatModel(detector.unpatched, [torch.empty(0)])
    with exporting.for_export(traceable):
        examples, skipped = _examples(reference, sweeps, step)
        traced = max(examples, key=lambda example: len(example.expected[0]))
        if not len(traced.expected[0]):
            raise Error(
                f"upstream finds no box in any frame, so nothing could be compared, and {path} was "
                "not written. Export with a sweep that has objects in it, in the units that the "
                "detector was trained on"
            )
        no_points = Example(
            "an empty frame",
            [traced.inputs[0][:0]],
            [part[:0] for part in traced.expected],
        )
        proof = Proof(
            traceable,
            [*examples, no_points],
            traced,
            ["points"],
            unordered=True,
            least_allowance=_LEAST_ALLOWANCE,
            on_example=lambda example: step(f"running the file on {example.name}"),
        )
        info = _describe(detector, arrays, traced.expected[0].shape[1])
        step("exporting")
        finish = functools.partial(_finish, info, detector.notes)
        guarded = exporting.write_proved(proof, path, False, {"output_names": _OUTPUTS}, finish)

    warnings = [f"upstream's own code fails on {name}, so that was left out" for name in skipped]
    return Report(
        [example.name for example in proof.examples],
        sum(matching.matched for matching in proof.matchings),
        sum(matching.unsettled for matching in proof.matchings),
        max(matching.largest_error for matching in proof.matchings),
        guarded,
        warnings,
    )
