"""`onnx-bev export`."""

from __future__ import annotations

import logging
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from onnx_bev._cli.printing import say
from onnx_bev._errors import Error
from onnx_bev._files import refuse_replacing
from onnx_bev._text import one_line
from onnx_bev.frames import Frame
from onnx_bev.torch._detectors.exporting import Listener, export_and_tell
from onnx_bev.torch._detectors.proving import Report


class _Printer(Listener):
    def __init__(self, bar: tqdm) -> None:
        self._bar = bar

    def step(self, name: str, steps: int) -> None:
        if self._bar.disable:  # a log gets lines, and a terminal a bar
            say(one_line(name), sys.stderr)
        self._bar.total = steps + 1
        self._bar.update()
        self._bar.set_description(one_line(name))

    def tell(self, line: str) -> None:
        say(one_line(line))

    def note(self, text: str) -> None:
        self.tell(f"note: {text}")

    def warn(self, text: str) -> None:
        self.tell(f"warning: {text}")


class _DebugLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"debug: {record.getMessage()}", sys.stderr)


def _print_report(report: Report) -> None:
    say(
        f"checked against upstream on {len(report.frames)} frames: {report.matched} {report.noun} "
        f"matched, largest error {report.largest_error:.2g}"
    )
    if report.unsettled:
        say(
            f"{report.unsettled} more boxes are found only by the file or only by upstream, "
            "because their scores tie or lie on a threshold"
        )
    if report.guarded:
        say("the file checks on every run that these lines get the same answers, or else fails:")
        say("\n".join(f"  {line}" for line in report.guarded))


def export(
    config: Path,
    checkpoint: Path,
    out: Path,
    plugin: Sequence[Path],
    inputs: Sequence[Frame],
    columns: int | None,
    fields: str | None,
    weights: str | None,
    debug: bool,
) -> None:
    refuse_replacing([out], plugin)
    if debug:
        logging.getLogger("onnx_bev").setLevel(logging.DEBUG)
        logging.getLogger("onnx_bev").addHandler(_DebugLines())
    config, checkpoint = config.expanduser(), checkpoint.expanduser()
    try:
        with tqdm(desc="loading", unit="step", leave=False, disable=None) as bar:
            files = config, checkpoint, out
            report = export_and_tell(_Printer(bar), *files, inputs, columns, fields, weights)
    except Error:
        if debug:
            say(traceback.format_exc(), sys.stderr)
        raise
    _print_report(report)
    say(f"wrote {out}")
