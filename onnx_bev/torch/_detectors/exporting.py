"""`onnx_bev.torch.export_detector`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from onnx_bev._errors import InputError
from onnx_bev._files import refuse_replacing
from onnx_bev.frames._examples import FrameSources, frames_of
from onnx_bev.frames._readers.files import with_named_files
from onnx_bev.torch._detectors.loading import load_detector
from onnx_bev.torch._detectors.proving import Report, write_proved


class Listener:
    """Hears how an export goes. This one keeps its warnings, and the command's prints it all."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def step(self, name: str, steps: int) -> None:
        """One of about that many steps starts."""

    def tell(self, line: str) -> None:
        """Something that was found, such as the detector's classes."""

    def note(self, text: str) -> None:
        """Something that the user must do to the points, or that the file does otherwise."""
        self.warnings.append(text)

    def warn(self, text: str) -> None:
        """Something that seems to be wrong."""
        self.warnings.append(text)


def _check_destination(path: Path, sources: Iterable[Path]) -> None:
    if path.suffix.lower() != ".onnx":  # if it was forgotten, this is one of the user's sweeps
        raise InputError(f"the file to write must end in .onnx, but is {path}")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    refuse_replacing([path], list(sources))


def export_and_tell(
    listener: Listener,
    config: Path,
    checkpoint: Path,
    path: Path,
    frames: FrameSources,
    columns: int | None,
    fields: str | None,
    weights: str | None,
) -> Report:
    """`export_detector`, with a listener of the caller's."""
    read = list(frames_of(frames))
    files = [file for frame in read if frame.path for file in with_named_files(frame.path)]
    _check_destination(path, [config, checkpoint, *files])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # upstream's, about what it has deprecated
        detector = load_detector(config, checkpoint, weights=weights)
        classes = ", ".join(detector.classes.values())
        listener.tell(f"a detector of {detector.project.name} for {classes}")
        for note in detector.notes:
            listener.note(note)
        inputs = detector.inputs
        examples = inputs.read(read, columns, fields)
        for line in examples.notes:
            listener.tell(line)
        for warning in examples.warnings:
            listener.warn(warning)
        report = write_proved(detector, inputs, examples.tensors, path, listener.step)
    for warning in report.warnings:
        listener.warn(warning)
    return report


def export_detector(
    config: str | os.PathLike[str],
    checkpoint: str | os.PathLike[str],
    path: str | os.PathLike[str],
    frames: FrameSources,
    *,
    columns: int | None = None,
    fields: str | None = None,
    weights: str | None = None,
) -> Report:
    """Turn a detector into one ONNX file, as `onnx-bev export` does; see docs/detectors.md.

    The file is written only if it finds the same boxes as upstream's own code. It calls `stand_in`.
    The command's notes and warnings are Python warnings here.

    Args:
        config: As for `load_detector`.
        checkpoint: As for `load_detector`.
        path: The `.onnx` file to write. An existing one is replaced only on success.
        frames: What to prove the file on: a frame's file, a folder of them, a `Frame` or an array
            of points, or a list of those. At least one must have objects in it.
        columns: As for `onnx_bev.Detector`.
        fields: As for `onnx_bev.Detector`.
        weights: As for `load_detector`.

    Returns:
        What the proof checked: its `frames`, the boxes `matched`, the `largest_error`, and the
        source lines that the file has `guarded`.

    Raises:
        InputError: The config, the checkpoint or a frame cannot give right boxes.
        Error: Upstream's code fails, finds no box, or disagrees with the file.
    """
    listener = Listener()
    config, checkpoint, path = (Path(item).expanduser() for item in (config, checkpoint, path))
    report = export_and_tell(listener, config, checkpoint, path, frames, columns, fields, weights)
    for warning in listener.warnings:
        warnings.warn(warning, stacklevel=2)
    return report
