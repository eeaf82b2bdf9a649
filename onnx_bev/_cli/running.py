"""`onnx-bev run`."""

from __future__ import annotations

import statistics
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime
from tqdm import tqdm

from onnx_bev._cli import profiling, sweeps
from onnx_bev._cli.arrays import write_npz
from onnx_bev._cli.expecting import read_expected
from onnx_bev._cli.feeding import Feed, Item, session_inputs
from onnx_bev._cli.picturing import write_picture
from onnx_bev._cli.printing import printable, say
from onnx_bev._comparing import Tolerance, compare
from onnx_bev._errors import Error
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import show
from onnx_bev._runtime.session import InferenceSession

_MOST_THREADS = 256


@dataclass
class Request:
    """The command's arguments; docs/cli.md describes them."""

    model: Path
    inputs: Sequence[str]
    output: Path | None
    picture: Path | None
    expect: Path | None
    rtol: float | None
    atol: float | None
    time: int | None
    profile: bool
    threads: int
    columns: int | None

    def options(self) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(self.threads, _MOST_THREADS)
        options.log_severity_level = 4  # every error is reported once, by the command
        return options


def run(request: Request) -> None:
    if request.expect is None and (request.rtol, request.atol) != (None, None):
        raise Error("--rtol and --atol go with --expect")
    items = [Item.parse(text) for text in request.inputs]
    folders = [item for item in items if item.is_folder_of_sweeps()]
    if len(folders) > 1:
        raise Error("only one input can be a folder of sweeps")

    session = InferenceSession(request.model, request.options())
    feed = Feed(session_inputs(session), request.columns)
    feed.add_all([item for item in items if item not in folders])
    if folders:
        _run_folder(request, session, feed, folders[0])
    else:
        _run_once(request, session, feed.complete())


def _run_once(request: Request, session: InferenceSession, feed: Mapping[str, Array]) -> None:
    expected = request.expect and read_expected(request.expect, _output_names(session))
    results = _results(session, feed)
    lines, wrong = _report(results, expected or None, request)
    say("\n".join(lines))
    if request.output:
        write_npz(request.output, results)
        say(f"wrote {request.output}")
    if request.picture:
        write_picture(request.picture, feed, results)
        say(f"wrote {request.picture}")
    _measure(request, session, feed)
    if wrong:
        raise Error(f"the results differ from {request.expect} in {', '.join(map(repr, wrong))}")


def _run_folder(request: Request, session: InferenceSession, feed: Feed, folder: Item) -> None:
    """One bad sweep does not stop the others."""
    name, files = feed.input_for(folder).name, sweeps.sweeps_in(folder.path)
    destinations = [path for path in (request.output, request.picture) if path]
    for destination in destinations:
        _make_folder(destination, files)
    failures, last_feed = 0, None
    for file in tqdm(files, unit="sweep", file=sys.stderr):
        try:
            last_feed = feed.with_file(Item(name, file))
            line, agrees = _run_sweep(request, session, last_feed, file)
        except Error as error:
            line, agrees = f"error: {error}", False
        failures += not agrees
        tqdm.write(printable(f"{file.name}: {line}"), file=sys.stdout)
    for destination in destinations:
        say(f"wrote the results to {destination}")
    if failures:
        raise Error(f"{failures} of {len(files)} sweeps failed")
    if last_feed is not None:
        _measure(request, session, last_feed)


def _result_name(sweep: Path) -> str:
    return f"{sweep.stem}.npz"


def _make_folder(folder: Path, files: Sequence[Path]) -> None:
    name, count = Counter(map(_result_name, files)).most_common(1)[0]
    if count > 1:
        raise Error(f"two sweeps would both be saved as {folder / name}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {folder} for the results: {error.strerror}") from None


def _run_sweep(
    request: Request, session: InferenceSession, feed: Mapping[str, Array], file: Path
) -> tuple[str, bool]:
    """Return a line on the results, and whether they are as expected."""
    expected = None
    if request.expect:
        expected = read_expected(request.expect / _result_name(file), _output_names(session))
    results = _results(session, feed)
    if request.output:
        write_npz(request.output / _result_name(file), results)
    if request.picture:
        write_picture(request.picture / f"{file.stem}.png", feed, results)
    lines, wrong = _report(results, expected, request)
    return "; ".join(lines), not wrong


def _output_names(session: InferenceSession) -> list[str]:
    return [meta.name for meta in session.get_outputs()]


def _results(session: InferenceSession, feed: Mapping[str, Array]) -> dict[str, Any]:
    try:
        return dict(zip(_output_names(session), session.run(None, feed), strict=True))
    except Error:
        raise
    except Exception as error:  # onnxruntime's errors share no base class
        raise Error(f"the run failed: {error}") from None


def _report(
    results: Mapping[str, Any], expected: Mapping[str, Array] | None, request: Request
) -> tuple[list[str], list[str]]:
    """Return a line for each output, and the names of those that are not as expected."""
    lines, wrong = [], []
    for name, result in results.items():
        is_tensor = hasattr(result, "shape")
        line = (
            f"{name}: {result.dtype} {show(result.shape)}" if is_tensor else f"{name}: not a tensor"
        )
        if expected is not None and name in expected:
            verdict = compare(result, expected[name], Tolerance(request.rtol, request.atol))
            line += f", {verdict.text}"
            if not verdict.agrees:
                wrong.append(name)
        elif expected is not None:
            line += ", not compared"
        lines.append(line)
    return lines, wrong


def _measure(request: Request, session: InferenceSession, feed: Mapping[str, Array]) -> None:
    if request.time:
        times = []
        for _ in range(request.time):
            start = time.perf_counter()
            session.run(None, feed)
            times.append(1000 * (time.perf_counter() - start))
        say(
            f"{request.time} runs: median {statistics.median(times):.3f} ms, "
            f"from {min(times):.3f} to {max(times):.3f}"
        )
    if request.profile:
        say(profiling.profile(request.model, request.options(), feed))
