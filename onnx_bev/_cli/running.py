"""`onnx-bev run`, on one set of inputs or on each sweep of a folder."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime
from tqdm import tqdm

from onnx_bev._array_files import test_data_files, write_npz
from onnx_bev._cli import profiling
from onnx_bev._cli.destinations import Destination
from onnx_bev._cli.printing import error_line, say
from onnx_bev._cli.reporting import report
from onnx_bev._comparing import Tolerance
from onnx_bev._errors import Error, ModelError
from onnx_bev._files import refuse_replacing
from onnx_bev._model_files.expecting import read_expected
from onnx_bev._model_files.feeding import Feed, Item, session_inputs
from onnx_bev._model_files.result_folders import check_folder, remove_earlier_results
from onnx_bev._model_files.saving import model_files
from onnx_bev._opdef import Array
from onnx_bev._runtime.session import InferenceSession
from onnx_bev._text import one_line
from onnx_bev.frames._outputs import with_min_score
from onnx_bev.frames._points.formulas import parse_arguments
from onnx_bev.frames._readers.paths import frames_in
from onnx_bev.frames._sessions import DetectorModel, detector_model, run_by_name
from onnx_bev.frames._writers.json_output import write_json
from onnx_bev.frames._writers.picture import write_picture

_MOST_THREADS = 256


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

    def session_options(self) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(self.threads, _MOST_THREADS)
        options.log_severity_level = 4  # every error is reported once, by the command
        return options

    def destinations(self, for_many: bool) -> list[Destination]:
        suffixes = [f".{self.format}"] if self.format else [".npz", ".json"]
        flags = [("-o", self.output, suffixes), ("--picture", self.picture, [".png"])]
        return [
            Destination.parse(flag, text, written, for_many)
            for flag, text, written in flags
            if text is not None
        ]


def run(request: Request) -> None:
    if request.expect is None and (request.rtol, request.atol) != (None, None):
        raise Error("--rtol and --atol go with --expect")
    if request.format and request.output is None:
        raise Error("--format goes with -o")
    items = [Item.parse(text) for text in request.inputs]
    folders = [item for item in items if item.is_folder_of_sweeps()]
    if len(folders) > 1:
        raise Error("only one input can be a folder of sweeps")

    sweeps = frames_in(folders[0].path) if folders else []
    stems = [file.stem for file in sweeps] or [items[0].path.stem if items else "results"]
    destinations = request.destinations(for_many=bool(folders))
    planned = [place.file_for(stem) for place in destinations for stem in dict.fromkeys(stems)]
    refuse_replacing(planned, _files_read(request, items, stems))

    runner = _Runner(request, destinations, planned, is_folder_run=bool(folders))
    feed = runner.new_feed()
    feed.add_all([item for item in items if item not in folders], sweep_follows=bool(folders))
    runner.say_how_read(feed)
    if folders:
        _run_folder(runner, feed, feed.input_for(folders[0]).name, sweeps)
    else:
        _run_once(runner, feed.complete(), stems[0])


def _files_read(request: Request, items: Sequence[Item], stems: Sequence[str]) -> Iterator[Path]:
    yield from request.plugin
    yield from model_files(request.model)
    for item in items:
        yield from item.files()
    if request.expect:
        yield request.expect
        if os.path.isdir(request.expect):
            yield from test_data_files(request.expect, "output")
            yield from (request.expect / f"{stem}.npz" for stem in stems)


def _run_once(runner: _Runner, inputs: Mapping[str, Array], stem: str) -> None:
    expect = runner.request.expect
    results, lines, wrong = runner.run(inputs, expect)
    say("\n".join(lines))
    for place in runner.destinations:
        runner.save(place, stem, inputs, results)
        say(f"wrote {place.file_for(stem)}")
    runner.measure(inputs)
    if wrong:
        raise Error(f"the results differ from {expect} in {', '.join(map(repr, wrong))}")


def _run_folder(runner: _Runner, feed: Feed, input_name: str, sweeps: Sequence[Path]) -> None:
    """One bad sweep does not stop the others."""
    expect = runner.request.expect
    first_with_stem = {file.stem: file for file in reversed(sweeps)}
    written = Counter(dict.fromkeys((place.path for place in runner.destinations), 0))
    failures = 0
    for file in tqdm(sweeps, unit="sweep", file=sys.stderr):
        try:
            if written and (first := first_with_stem[file.stem]) != file:
                raise Error(f"its results would replace those of {first.name}")
            extended = feed.with_sweep(Item(input_name, file))
            runner.say_how_read(extended)
            inputs = extended.complete()
            results, lines, wrong = runner.run(inputs, expect and expect / f"{file.stem}.npz")
            for place in runner.destinations:
                runner.save(place, file.stem, inputs, results)
                written[place.path] += 1
            failures += bool(wrong)
        except (Error, MemoryError) as error:
            lines = [error_line(error)]
            failures += 1
        say(one_line(f"{file.name}: {'; '.join(lines)}"))

    if not failures:
        runner.measure(inputs)
    wrote = " and ".join(f"{_files(count)} to {folder}" for folder, count in written.items())
    if wrote:
        say(f"wrote {wrote}")
    if failures:
        raise Error(f"{failures} of {len(sweeps)} sweeps failed" + (wrote and f"; wrote {wrote}"))


def _files(count: int) -> str:
    return {0: "nothing", 1: "1 file"}.get(count, f"{count} files")


class _Runner:
    """An open model, and the places for its results. `planned` lists every file to be written."""

    def __init__(
        self,
        request: Request,
        destinations: Sequence[Destination],
        planned: Sequence[Path],
        is_folder_run: bool,
    ) -> None:
        self.request, self.destinations = request, destinations
        self._session = InferenceSession(request.model, request.session_options())
        self._output_names = [meta.name for meta in self._session.get_outputs()]
        self._detector = self._read_metadata()
        self._classes = self._detector.info.classes if self._detector else {}
        self._last_notes: list[str] = []
        self._to_remove = planned if is_folder_run else []
        self._modes_of_removed: dict[Path, int] = {}

        for folder in dict.fromkeys(place.path for place in destinations if place.is_folder):
            for warning in check_folder(folder, planned, self._output_names, is_folder_run):
                say(one_line(f"warning: {warning}"), sys.stderr)
        for place in destinations:
            place.make_folder()

    def _read_metadata(self) -> DetectorModel | None:
        """Without it no sweep is checked, so damage is passed over only with `--fields`."""
        try:
            return detector_model(self._session)
        except ModelError as error:
            if self.request.fields is None:
                raise Error(
                    f"{error}, or give its columns with --fields to run it anyway"
                ) from None
            say(f"warning: {error}", sys.stderr)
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

    def run(
        self, inputs: Mapping[str, Array], expect: Path | None
    ) -> tuple[dict[str, Any], list[str], list[str]]:
        """Return the outputs, lines on them, and the names of those that differ from `expect`."""
        expected = read_expected(expect, self._output_names) if expect else None
        results = with_min_score(run_by_name(self._session, inputs), self.request.min_score)
        tolerance = Tolerance(self.request.rtol, self.request.atol)
        return results, *report(results, self._classes, expected, tolerance)

    def save(
        self, place: Destination, stem: str, inputs: Mapping[str, Array], results: Mapping[str, Any]
    ) -> None:
        # Not before the first result, so that a run in which every sweep fails loses nothing.
        self._modes_of_removed |= remove_earlier_results(self._to_remove)
        self._to_remove = []

        path = place.file_for(stem)
        if place.suffix == ".png":
            write_picture(path, inputs, results, self._classes)
        elif place.suffix == ".json":
            write_json(path, results, self._detector.info if self._detector else None)
        else:
            write_npz(path, results)
        if path in self._modes_of_removed:
            path.chmod(self._modes_of_removed[path])

    def measure(self, inputs: Mapping[str, Array]) -> None:
        request = self.request
        if request.time:
            say(profiling.time_runs(self._session, inputs, request.time))
        if request.profile:
            say(profiling.profile(request.model, request.session_options(), inputs))
