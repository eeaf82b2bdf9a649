"""`onnx-bev run`."""

from __future__ import annotations

import sys
from pathlib import Path

from onnx_bev._cli.folder_run import run_folder
from onnx_bev._cli.printing import say
from onnx_bev._cli.runner import Request, Runner
from onnx_bev._errors import Error
from onnx_bev._model_files.feeding import Feed, Item, session_inputs
from onnx_bev._text import one_line
from onnx_bev.frames._writers.picture import write_picture


def run(request: Request) -> None:
    if request.expect is None and (request.rtol, request.atol) != (None, None):
        raise Error("--rtol and --atol go with --expect")
    if request.format and request.output is None:
        raise Error("--format goes with -o")
    items = [Item.parse(text) for text in request.inputs]
    folders = [item for item in items if item.is_folder_of_sweeps()]
    if len(folders) > 1:
        raise Error("only one input can be a folder of sweeps")

    runner = Runner(request)
    names = [column.name for column in runner.columns]
    feed = Feed(session_inputs(runner.session), request.columns, request.fields, names)
    feed.add_all([item for item in items if item not in folders], sweep_follows=bool(folders))
    for path, notes in feed.notes.items():
        for note in notes:
            say(one_line(f"{path}: {note}"), sys.stderr)
    if folders:
        run_folder(runner, feed, folders[0])
    else:
        _run_once(runner, feed, items[0].path.stem if items else "results")


def _file_at(path: Path, name: str) -> Path:
    return path / name if path.is_dir() else path


def _run_once(runner: Runner, feed: Feed, stem: str) -> None:
    """`stem` names the results, where they are to go into a folder."""
    request, inputs = runner.request, feed.complete()
    for warning in runner.range_warnings(inputs).values():
        say(warning, sys.stderr)
    expected = runner.expected(request.expect)
    results = runner.results(inputs)
    lines, wrong = runner.report(results, expected)
    say("\n".join(lines))
    if request.output:
        output = _file_at(request.output, f"{stem}.{request.output_format()}")
        runner.save(output, results)
        say(f"wrote {output}")
    if request.picture:
        picture = _file_at(request.picture, f"{stem}.png")
        write_picture(picture, inputs, results, runner.classes)
        say(f"wrote {picture}")
    runner.measure(inputs)
    if wrong:
        raise Error(f"the results differ from {request.expect} in {', '.join(map(repr, wrong))}")
