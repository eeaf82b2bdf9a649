"""What `onnx-bev run` does with one set of inputs."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime

from onnx_bev._array_files import write_npz
from onnx_bev._cli import profiling
from onnx_bev._cli.printing import say
from onnx_bev._comparing import Tolerance, compare
from onnx_bev._detector_info import DetectorInfo
from onnx_bev._errors import Error, ModelError
from onnx_bev._model_files.expecting import read_expected
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import show
from onnx_bev._runtime.session import InferenceSession
from onnx_bev.frames._outputs import find_detections, float_rows
from onnx_bev.frames._points.fields import Term
from onnx_bev.frames._points.ranges import range_warnings
from onnx_bev.frames._writers.json_output import write_json

_MOST_THREADS = 256


@dataclass
class Request:
    """The command's arguments; docs/cli.md describes them."""

    model: Path
    inputs: Sequence[str]
    output: Path | None
    format: str | None
    picture: Path | None
    expect: Path | None
    rtol: float | None
    atol: float | None
    time: int | None
    profile: bool
    threads: int
    columns: int | None
    fields: Sequence[Term] | None

    def options(self) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(self.threads, _MOST_THREADS)
        options.log_severity_level = 4  # every error is reported once, by the command
        return options

    def output_format(self) -> str:
        is_named_json = self.output is not None and self.output.suffix.lower() == ".json"
        return self.format or ("json" if is_named_json else "npz")


class Runner:
    """An open model, with what its metadata says if it is a detector."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.session = InferenceSession(request.model, request.options())
        detector = _detector_info(self.session)
        self.classes = detector.classes if detector else {}
        self.columns = detector.columns if detector else []
        self._outputs = [meta.name for meta in self.session.get_outputs()]

    def range_warnings(self, feed: Mapping[str, Array]) -> dict[str, str]:
        """By the column's name."""
        candidates = list(float_rows(feed, len(self.columns), "point").values())
        return range_warnings(candidates[0], self.columns) if len(candidates) == 1 else {}

    def expected(self, path: Path | None) -> dict[str, Array] | None:
        return read_expected(path, self._outputs) if path else None

    def results(self, feed: Mapping[str, Array]) -> dict[str, Any]:
        try:
            return dict(zip(self._outputs, self.session.run(None, feed), strict=True))
        except Error:
            raise
        except Exception as error:  # onnxruntime's errors share no base class
            raise Error(f"the run failed: {error}") from None

    def save(self, path: Path, results: Mapping[str, Any]) -> None:
        if self.request.output_format() == "json":
            write_json(path, results, self.classes)
        else:
            write_npz(path, results)

    def report(
        self, results: Mapping[str, Any], expected: Mapping[str, Array] | None
    ) -> tuple[list[str], list[str]]:
        """Return lines on the outputs, and the names of those that are not as expected."""
        tolerance = Tolerance(self.request.rtol, self.request.atol)
        lines, wrong = [], []
        for name, result in results.items():
            line = f"{name}: {_describe(result)}"
            if expected is not None and name in expected:
                verdict = compare(result, expected[name], tolerance)
                line += f", {verdict.text}"
                if not verdict.agrees:
                    wrong.append(name)
            elif expected is not None:
                line += ", not compared"
            lines.append(line)
        found = find_detections(results, self.classes)
        if found and found.classes and found.labels is not None:
            lines.append(found.summary())
        return lines, wrong

    def measure(self, feed: Mapping[str, Array]) -> None:
        request = self.request
        if request.time:
            times = []
            for _ in range(request.time):
                start = time.perf_counter()
                self.session.run(None, feed)
                times.append(1000 * (time.perf_counter() - start))
            say(
                f"{request.time} runs: median {statistics.median(times):.3f} ms, "
                f"from {min(times):.3f} to {max(times):.3f}"
            )
        if request.profile:
            say(profiling.profile(request.model, request.options(), feed))


def _describe(result: Any) -> str:
    return f"{result.dtype} {show(result.shape)}" if hasattr(result, "shape") else "not a tensor"


def _detector_info(session: InferenceSession) -> DetectorInfo | None:
    try:
        return DetectorInfo.from_metadata(session.get_modelmeta().custom_metadata_map)
    except ModelError as error:  # the model runs without it
        say(f"warning: {error}", sys.stderr)
        return None
