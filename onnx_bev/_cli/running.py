"""`onnx-bev run`, on one set of inputs or on each frame of a folder or a recording."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime
from tqdm import tqdm

from onnx_bev import _command_start
from onnx_bev._array_files import test_data_files
from onnx_bev._cli import profiling
from onnx_bev._cli.destinations import PICTURE, Destination
from onnx_bev._cli.printing import error_line, say, warn
from onnx_bev._cli.reporting import report
from onnx_bev._cli.saving import Saver
from onnx_bev._comparing import Tolerance
from onnx_bev._errors import Error, ModelError
from onnx_bev._files import refuse_replacing
from onnx_bev._model_files.expecting import expected_file, read_expected
from onnx_bev._model_files.feeding import Feed, Item, session_inputs
from onnx_bev._model_files.saving import model_files
from onnx_bev._opdef import Array
from onnx_bev._runtime.session import InferenceSession
from onnx_bev._text import one_line
from onnx_bev.frames._cameras.memory import Memory
from onnx_bev.frames._extras import require
from onnx_bev.frames._outputs import with_min_score
from onnx_bev.frames._points.formulas import parse_arguments
from onnx_bev.frames._points.joining import needs_poses
from onnx_bev.frames._readers.ahead import one_ahead
from onnx_bev.frames._readers.kitti import KittiFolder
from onnx_bev.frames._readers.nuscenes import NuScenesFolder
from onnx_bev.frames._readers.paths import Choices, open_source
from onnx_bev.frames._readers.source import Entry, Source
from onnx_bev.frames._sessions import DetectorModel, detector_model, run_by_name
from onnx_bev.frames._writers.nuscenes_submission import benchmark_class

_MOST_THREADS = 256
_BENCHMARKS = {"kitti": (KittiFolder, "kitti/training"), "nuscenes": (NuScenesFolder, "nuscenes")}
"""For each format of a benchmark, the kind of input that it needs, and an example."""
_PROGRESS = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}, {rate_noinv_fmt}]"
"""tqdm's own would turn to seconds a frame below one frame a second."""


@dataclass
class Request:
    """The command's arguments; docs/cli.md describes them."""

    model: Path
    plugin: Sequence[Path]
    inputs: Sequence[str]
    output: str | None
    format: str | None
    picture: str | None
    expect: Path | None
    rtol: float | None
    atol: float | None
    time: int | None
    profile: bool
    threads: int
    min_score: float | None
    columns: int | None
    fields: str | None
    topic: str | None
    sweeps: int | None
    split: Path | None

    def session_options(self) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(self.threads, _MOST_THREADS)
        options.log_severity_level = 4  # every error is reported once, by the command
        return options

    def destinations(self, for_many: bool) -> list[Destination]:
        formats = [self.format] if self.format else ["npz", "json", "rrd"]
        flags = [("-o", self.output, formats), ("--picture", self.picture, [PICTURE])]
        return [
            Destination.parse(flag, text, written, for_many)
            for flag, text, written in flags
            if text is not None
        ]


def run(request: Request) -> None:
    items = [Item.parse(text) for text in request.inputs]
    many = [item for item in items if item.has_many_frames()]
    others = [item for item in items if item not in many]
    _check_flags(request, many)
    destinations = request.destinations(for_many=bool(many))
    formats = {place.format for place in destinations}
    if "rrd" in formats:
        require("rerun", f"writing {request.output}")
    runner = _Runner(request)
    needs_cameras = bool(formats & {PICTURE, "rrd"} or (runner.info and runner.info.rig))
    choices = Choices(request.topic, request.sweeps, request.split, needs_cameras)
    source = open_source(many[0].path, choices) if many else None

    names = source.names if source else [items[0].path.stem if items else "results"]
    planned = [file for place in destinations for file in place.files_for(names)]
    refuse_replacing(planned, _files_read(request, others, source, names))

    feed = runner.new_feed()
    _check_benchmark(request.format, source, runner, feed)
    _check_poses(source, runner)
    saver = Saver(destinations, planned, runner.output_names, runner.info, bool(source))
    feed.add_all(others, sweep_follows=bool(source))
    runner.say_how_read(feed)
    if source:
        _run_many(runner, saver, feed, feed.input_for(many[0]).name, source)
    else:
        _run_once(runner, saver, feed, names[0])


def _check_flags(request: Request, many: Sequence[Item]) -> None:
    if request.model.suffix != ".onnx" and any(text.endswith(".onnx") for text in request.inputs):
        raise Error("the model comes first: onnx-bev run MODEL.onnx INPUT...")
    if request.expect is None and (request.rtol, request.atol) != (None, None):
        raise Error("--rtol and --atol go with --expect")
    if request.format and request.output is None:
        raise Error("--format goes with -o")
    if len(many) > 1:
        raise Error("only one input can be a folder of sweeps, a data set or a recording")
    if not many and (request.topic, request.split) != (None, None):
        raise Error("--topic goes with a recording, and --split with a data set's folder")
    if not many and request.sweeps not in (None, 1):
        raise needs_poses(request.sweeps or 0, "a single frame has no sweeps before it")


def _check_benchmark(name: str | None, source: Source | None, runner: _Runner, feed: Feed) -> None:
    """Refuse at once what would make each frame fail, or give wrong boxes."""
    if name not in _BENCHMARKS:
        return
    kind, example = _BENCHMARKS[name]
    if not isinstance(source, kind):
        raise Error(f"--format {name} needs that data set's folder as the input, such as {example}")
    if runner.info is None or runner.info.box_z is None:
        raise Error(f"--format {name} needs a detector from `onnx-bev export`")
    if feed.moves_points():
        raise Error(
            f"--format {name} needs boxes in the lidar's frame, so --fields must start with x,y,z"
        )
    if name == "nuscenes":
        for class_name in runner.info.classes.values():
            benchmark_class(class_name)


def _check_poses(source: Source | None, runner: _Runner) -> None:
    """Refuse at once, and not frame by frame, a recording whose sweeps cannot be joined."""
    if source and runner.info and (cause := source.why_no_poses()):
        sweeps = source.sweeps or runner.info.sweeps or 1
        if sweeps > 1:
            raise needs_poses(sweeps, cause)


def _files_read(
    request: Request, items: Sequence[Item], source: Source | None, names: Sequence[str]
) -> Iterator[Path]:
    yield from request.plugin
    yield from model_files(request.model)
    for item in items:
        yield from item.files()
    if source:
        yield from source.files()
    if request.split:
        yield request.split
    if request.expect:
        yield request.expect
        if os.path.isdir(request.expect):
            yield from test_data_files(request.expect, "output")
            yield from (expected_file(request.expect, name) for name in names)


def _run_once(runner: _Runner, saver: Saver, feed: Feed, name: str) -> None:
    expect, inputs = runner.request.expect, feed.complete()
    results, lines, wrong = runner.run(feed, expect)
    say("\n".join(lines))
    for place in saver.destinations:
        with saver:
            saver.save(place, name, feed, results)
        say(f"wrote {place.file_for(name)}")
    runner.measure(inputs)
    if wrong:
        raise Error(f"the results differ from {expect} in {', '.join(map(repr, wrong))}")


def _run_many(runner: _Runner, saver: Saver, feed: Feed, input_name: str, source: Source) -> None:
    """One bad frame does not stop the others."""
    expect = runner.request.expect
    first_titles: dict[str, str] = {}

    def prepare(entry: Entry) -> Feed:
        if saver.destinations and entry.name in first_titles:
            raise Error(f"its results would replace those of {first_titles[entry.name]}")
        first_titles[entry.name] = entry.title
        return feed.with_frame(source.read(entry), input_name)

    def run_frame(name: str, prepared: Feed) -> tuple[list[str], bool]:
        """Return lines on the results, and whether they are not as expected."""
        runner.say_how_read(prepared)
        results, lines, wrong = runner.run(prepared, expect and expected_file(expect, name))
        for place in saver.destinations:
            saver.save(place, name, prepared, results)
        return lines, bool(wrong)

    frames = failures = 0
    _say_warnings(source)
    outcomes = one_ahead(source.entries(), prepare)
    with saver, _progress_bar(len(source.names)) as bar:
        for entry, prepared in outcomes:
            try:
                if not isinstance(prepared, Feed):
                    raise prepared
                lines, has_failed = run_frame(entry.name, prepared)
            except (Error, MemoryError) as error:
                lines, has_failed = [error_line(error)], True
            say(one_line(f"{entry.title}: {'; '.join(lines)}"))
            frames, failures = frames + 1, failures + has_failed
            bar.update()
    _say_warnings(source)

    if frames and not failures and isinstance(prepared, Feed):
        runner.measure(prepared.arrays)
    if wrote := saver.summary():
        say(f"wrote {wrote}")
    if failures:
        raise Error(f"{failures} of {frames} sweeps failed" + (wrote and f"; wrote {wrote}"))


def _say_warnings(source: Source) -> None:
    for text in source.new_warnings():
        warn(text)


def _progress_bar(total: int) -> tqdm:
    """It shows only on a terminal."""
    return tqdm(total=total, unit=" frames", file=sys.stderr, disable=None, bar_format=_PROGRESS)


class _Runner:
    """An open model."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._session = InferenceSession(request.model, request.session_options())
        self.output_names = [meta.name for meta in self._session.get_outputs()]
        self._detector = self._read_metadata()
        self.info = self._detector.info if self._detector else None
        self._last_notes: list[str] = []
        self._memory = Memory(self.info.state if self.info else {})

    def _read_metadata(self) -> DetectorModel | None:
        """Without it no sweep is checked, so damage is passed over only with `--fields`."""
        try:
            return detector_model(self._session)
        except ModelError as error:
            if self.request.fields is None:
                raise Error(
                    f"{error}, or give its columns with --fields to run it anyway"
                ) from None
            warn(str(error))
            return None

    def new_feed(self) -> Feed:
        columns = self.request.columns
        formulas = parse_arguments(columns, self.request.fields)
        return Feed(session_inputs(self._session), columns, formulas, self._detector)

    def say_how_read(self, feed: Feed) -> None:
        """Print every warning, but no notes that the sweep before had too."""
        for path, sweep in feed.sweeps.items():
            notes = [] if sweep.notes == self._last_notes else sweep.notes
            self._last_notes = sweep.notes
            for line in [*notes, *(f"warning: {text}" for text in sweep.warnings)]:
                say(one_line(f"{path}: {line}"), sys.stderr)

    def run(self, feed: Feed, expect: Path | None) -> tuple[dict[str, Any], list[str], list[str]]:
        """Return the outputs, lines on them, and the names of those that differ from `expect`."""
        results = with_min_score(self._outputs(feed), self.request.min_score)
        _command_start.collect_as_usual()
        expected = read_expected(expect, results) if expect else None
        tolerance = Tolerance(self.request.rtol, self.request.atol)
        # Our JSON lists the boxes of any model, and its order means nothing either.
        is_set = self.info is not None or (expect is not None and expect.suffix.lower() == ".json")
        classes = self.info.classes if self.info else {}
        return results, *report(results, classes, expected, tolerance, is_set)

    def _outputs(self, feed: Feed) -> dict[str, Any]:
        """Whoever gives arrays, and not a frame, carries any state themselves."""
        if feed.frame is None:
            return run_by_name(self._session, feed.complete())
        inputs = feed.complete() | self._memory.recall(feed.frame)
        return self._memory.keep(feed.frame, run_by_name(self._session, inputs))

    def measure(self, inputs: Mapping[str, Array]) -> None:
        request = self.request
        if request.time:
            say(profiling.time_runs(self._session, inputs, request.time))
        if request.profile:
            say(profiling.profile(request.model, request.session_options(), inputs))
