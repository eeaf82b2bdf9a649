"""`onnx-bev run`."""

from __future__ import annotations

import sys

from onnx_bev._cli.feeding import Feed, Item, session_inputs
from onnx_bev._cli.folder_run import run_folder
from onnx_bev._cli.picturing import write_picture
from onnx_bev._cli.printing import one_line, say
from onnx_bev._cli.runner import Request, Runner
from onnx_bev._errors import Error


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
        _run_once(runner, feed)


def _run_once(runner: Runner, feed: Feed) -> None:
    request, inputs = runner.request, feed.complete()
    for warning in runner.range_warnings(inputs).values():
        say(warning, sys.stderr)
    expected = runner.expected(request.expect)
    results = runner.results(inputs)
    lines, wrong = runner.report(results, expected)
    say("\n".join(lines))
    if request.output:
        runner.save(request.output, results)
        say(f"wrote {request.output}")
    if request.picture:
        write_picture(request.picture, inputs, results, runner.classes)
        say(f"wrote {request.picture}")
    runner.measure(inputs)
    if wrong:
        raise Error(f"the results differ from {request.expect} in {', '.join(map(repr, wrong))}")
