"""`onnx-bev run` on a folder of sweeps. One bad sweep does not stop the others."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from tqdm import tqdm

from onnx_bev._cli.printing import say
from onnx_bev._cli.runner import Runner
from onnx_bev._errors import Error
from onnx_bev._model_files.feeding import Feed, Item
from onnx_bev._opdef import Array
from onnx_bev._text import one_line
from onnx_bev.frames._readers.sweeps import sweeps_in
from onnx_bev.frames._writers.picture import write_picture


def run_folder(runner: Runner, feed: Feed, folder: Item) -> None:
    name, files = feed.input_for(folder).name, sweeps_in(folder.path)
    job = _Job(runner)
    failures, inputs = 0, None
    for file in tqdm(files, unit="sweep", file=sys.stderr):
        try:
            extended = feed.with_sweep(Item(name, file))
            inputs = extended.complete()
            job.tell(file, extended.notes.get(file, []), runner.range_warnings(inputs))
            line, agrees = job.run(file, inputs)
        except (Error, MemoryError) as error:
            line, agrees = f"error: {str(error) or 'out of memory'}", False
        failures += not agrees
        say(one_line(f"{file.name}: {line}"))

    if inputs is not None and not failures:
        runner.measure(inputs)
    written = job.what_was_written()
    if written:
        say(written)
    if failures:
        raise Error(f"{failures} of {len(files)} sweeps failed" + (written and f"; {written}"))


class _Job:
    """What has been said and written so far."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._request = runner, runner.request
        self._last_notes: list[str] = []
        self._warned: set[str] = set()
        self._sweep_by_stem: dict[str, Path] = {}
        folders = filter(None, (self._request.output, self._request.picture))
        self._written = Counter(dict.fromkeys(folders, 0))
        for folder in self._written:
            _make_folder(folder)

    def tell(self, file: Path, notes: list[str], warnings: Mapping[str, str]) -> None:
        """Print in full only what is new, since a folder's sweeps are mostly alike."""
        lines = [] if notes == self._last_notes else list(notes)
        lines += [
            f"warning: column {column!r} is out of range too" if column in self._warned else text
            for column, text in warnings.items()
        ]
        self._last_notes = notes
        self._warned.update(warnings)
        for line in lines:
            say(one_line(f"{file.name}: {line}"), sys.stderr)

    def run(self, file: Path, inputs: Mapping[str, Array]) -> tuple[str, bool]:
        """Return a line on the results, and whether they are as expected."""
        runner, request = self._runner, self._request
        first = self._sweep_by_stem.setdefault(file.stem, file)
        if first != file and (request.output or request.picture):
            raise Error(f"its results would replace those of {first.name}")

        expected = runner.expected(request.expect and request.expect / f"{file.stem}.npz")
        results = runner.results(inputs)
        if request.output:
            runner.save(request.output / f"{file.stem}.{request.output_format()}", results)
            self._written[request.output] += 1
        if request.picture:
            write_picture(request.picture / f"{file.stem}.png", inputs, results, runner.classes)
            self._written[request.picture] += 1
        lines, wrong = runner.report(results, expected)
        return "; ".join(lines), not wrong

    def what_was_written(self) -> str:
        """Empty if nothing was asked for."""
        parts = [f"{_files(count)} to {folder}" for folder, count in self._written.items()]
        return f"wrote {' and '.join(parts)}" if parts else ""


def _files(count: int) -> str:
    return {0: "nothing", 1: "1 file"}.get(count, f"{count} files")


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {folder} for the results: {error.strerror}") from None
