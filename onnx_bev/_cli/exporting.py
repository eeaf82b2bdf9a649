"""`onnx-bev export`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from onnx_bev._cli.printing import say
from onnx_bev._errors import Error
from onnx_bev._files import refuse_replacing
from onnx_bev._text import one_line
from onnx_bev.frames._examples import read_examples
from onnx_bev.frames._readers.paths import frame_files
from onnx_bev.torch._detectors.exporting import Report, count_steps, export_detector
from onnx_bev.torch._detectors.loading import load_detector

_LARGE_ERROR = 0.05
"""In metres, radians or a score."""


def _tell(report: Report, out: Path) -> None:
    for warning in report.warnings:
        say(f"warning: {warning}")
    say(
        f"checked against upstream on {len(report.frames)} frames: {report.matched} boxes "
        f"matched, largest error {report.largest_error:.2g}"
    )
    if report.unsettled:
        say(f"only one side has {report.unsettled} more boxes, which rounding or a tie decides")
    if report.largest_error > _LARGE_ERROR or report.unsettled > report.matched / 2:
        say(
            "warning: the proof is weak, since rounding alone changes upstream's boxes that much. "
            "Are the sweeps in the units that the detector was trained on?"
        )
    say(f"wrote {out}")


def export(
    config: Path,
    checkpoint: Path,
    out: Path,
    plugin: Sequence[Path],
    inputs: Sequence[str],
    columns: int | None,
    fields: str | None,
) -> None:
    if out.suffix.lower() != ".onnx":  # if OUT was forgotten, this is one of the user's sweeps
        raise Error(f"the file to write must end in .onnx, but is {out}")
    if not out.parent.is_dir():
        raise Error(f"cannot write {out}: there is no folder {out.parent}")
    files = [file for text in inputs for file in frame_files(Path(text))]
    refuse_replacing([out], [config.expanduser(), checkpoint.expanduser(), *plugin, *files])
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
        examples = read_examples(files, detector.point_format, columns=columns, fields=fields)
        for line in [*examples.notes, *(f"warning: {text}" for text in examples.warnings)]:
            say(one_line(line))
        ranges = (f"{c.name} ({c.least:.3g} to {c.greatest:.3g})" for c in examples.columns)
        say(f"the sweeps' columns are {', '.join(ranges)}")
        report = export_detector(detector, examples.points, out, step)
    _tell(report, out)
