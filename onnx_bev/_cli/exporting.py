"""`onnx-bev export`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from onnx_bev._cli.printing import say
from onnx_bev._errors import Error
from onnx_bev._opdef import Array
from onnx_bev._text import one_line
from onnx_bev.frames._readers import sweeps
from onnx_bev.torch._detectors.exporting import Report, column_ranges, count_steps, export_detector
from onnx_bev.torch._detectors.loading import load_detector

_LARGE_ERROR = 0.05
"""In metres, radians or a score."""


def _sweep_files(paths: Sequence[str]) -> list[Path]:
    files = []
    for path in (Path(text).expanduser() for text in paths):
        found = sweeps.sweeps_in(path) if path.is_dir() else [path]
        if not found:
            raise Error(f"{path} holds no .bin, .pcd or .npy sweep")
        files += found
    return files


def _read_sweeps(files: Sequence[Path], columns: Sequence[str], how: Any) -> dict[str, Array]:
    read = {
        str(file): sweeps.read_sweep(file, len(columns), names=columns, **how) for file in files
    }
    for name, sweep in read.items():
        for note in sweep.notes:
            say(f"{name}: {note}")
    if not any(len(sweep.points) for sweep in read.values()):
        raise Error("the sweeps hold no points, so the proof would be empty")
    return {name: sweep.points for name, sweep in read.items()}


def _tell(report: Report, out: Path) -> None:
    for warning in report.warnings:
        say(f"warning: {warning}")
    say(
        f"checked against upstream on {len(report.frames)} frames: {report.matched} boxes "
        f"matched, largest error {report.largest_error:.2g}"
    )
    if report.unsettled:
        say(f"only one side has {report.unsettled} more boxes, which rounding or a tie decides")
    if not report.matched:
        say(
            "warning: the proof is empty, since no frame gives a box. Export again with a sweep "
            "that has objects in it, in the units that the detector was trained on"
        )
    elif report.largest_error > _LARGE_ERROR or report.unsettled > report.matched / 2:
        say(
            "warning: the proof is weak, since rounding alone changes upstream's boxes that much. "
            "Are the sweeps in the units that the detector was trained on?"
        )
    say(f"wrote {out}")


def export(config: Path, checkpoint: Path, out: Path, inputs: Sequence[str], **how: Any) -> None:
    """`how` has the flags that say how to read a sweep."""
    if out.suffix.lower() != ".onnx":  # if OUT was forgotten, this is one of the user's sweeps
        raise Error(f"the file to write must end in .onnx, but is {out}")
    if not out.parent.is_dir():
        raise Error(f"cannot write {out}: there is no folder {out.parent}")
    files = _sweep_files(inputs)
    steps = 1 + count_steps(len(files))
    progress = tqdm(desc="loading", total=steps, unit="step", leave=False, disable=None)

    def step(name: str) -> None:
        if progress.disable:  # a log gets lines, and a terminal a bar
            say(one_line(name), sys.stderr)
        progress.update()
        progress.set_description(one_line(name))

    with progress, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # upstream's, about what it has deprecated
        detector = load_detector(config, checkpoint)
        say(f"a detector of {detector.project} for {', '.join(detector.classes.values())}")
        for note in detector.notes:
            say(f"note: {note}")
        frames = _read_sweeps(files, detector.columns, how)
        columns = column_ranges(detector, list(frames.values()))
        ranges = (f"{item.name} ({item.least:.3g} to {item.greatest:.3g})" for item in columns)
        say(f"the sweeps' columns are {', '.join(ranges)}")
        report = export_detector(detector, frames, out, step)
    _tell(report, out)
