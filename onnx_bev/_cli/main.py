"""The arguments of `onnx-bev`, and how it ends."""

from __future__ import annotations

import argparse
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnx_bev import __version__, _command_start
from onnx_bev._cli import commands, plugins
from onnx_bev._cli.destinations import SUFFIXES
from onnx_bev._cli.printing import error_line, noting_any_compiling, say
from onnx_bev._errors import Error
from onnx_bev.frames._points.formulas import parse_fields


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 2^31 - 1")
    return int(text)


def _dim(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=SIZE")
    return name, _count(size)


def _score(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number")
    return value


def _tolerance(text: str) -> float:
    value = float(text)
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number of at least 0")
    return value


def _fields(text: str) -> str:
    try:
        parse_fields(text)
    except Error as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _sweep_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--columns",
        type=_count,
        metavar="N",
        help="a .bin or .npy sweep's number of columns, which is then not questioned",
    )
    add(
        "--fields",
        type=_fields,
        metavar="LIST",
        help="choose, scale and fill the model's columns, as in x,y,z,intensity/255,0",
    )
    add("--topic", metavar="NAME", help="which lidar to take, if a recording has several")
    add(
        "--sweeps",
        type=_count,
        metavar="N",
        help="how many sweeps to join for each frame (default: as the detector's config says)",
    )
    _split_argument(command, "the frames of KITTI, or the scenes of nuScenes, to take")


def _split_argument(command: argparse.ArgumentParser, what: str) -> None:
    command.add_argument(
        "--split", type=Path, metavar="FILE", help=f"a text file that lists {what}"
    )


def _score_arguments(score: argparse.ArgumentParser) -> None:
    add = score.add_argument
    add("results", type=Path, metavar="RESULTS", help="a folder from `run --format kitti`")
    add("labels", type=Path, metavar="LABELS", help="a folder such as kitti/training/label_2")
    add("-o", "--output", type=Path, metavar="FILE.json", help="also save the scores")
    _split_argument(score, "the frames to score (default: those with results)")


def _check_arguments(check: argparse.ArgumentParser) -> None:
    add = check.add_argument
    add("--ascend", action="store_true", help="add an NPU's limits, and print each node's split")
    add("--cores", type=_count, metavar="N", help="the NPU's vector cores")
    add("--ub-bytes", type=_count, metavar="N", help="one core's unified buffer")
    add(
        "--dim",
        type=_dim,
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="fix a dynamic size of the inputs",
    )


def _export_arguments(export: argparse.ArgumentParser) -> None:
    export.add_argument(
        "inputs",
        nargs="+",
        metavar="SWEEP",
        help="what to prove the file on: a sweep, a frame's .json, a folder of those, "
        "a ROS recording, or a folder of KITTI's or nuScenes'",
    )
    _sweep_arguments(export)
    export.add_argument(
        "--weights", metavar="NAME", help="which set to take, if the checkpoint holds several"
    )
    export.add_argument(
        "--debug",
        action="store_true",
        help="show a failure's traceback, upstream's own output, and the patches that do not fit",
    )
    export.epilog = (
        "CONFIG is OpenPCDet's .yaml, or MMDetection3D's .py, which is run as Python. "
        "CHECKPOINT is its .pth or .safetensors, which is only read. OUT ends in .onnx."
    )


def _run_arguments(run: argparse.ArgumentParser) -> None:
    add = run.add_argument
    add(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="an .npz file, an ONNX test-data folder, or [NAME=]FILE for an .npy file, "
        "a lidar sweep, a frame's .json, a folder of those, a ROS recording, "
        "or a folder of KITTI's or nuScenes'",
    )
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="save the outputs as .npz, the boxes as .json, or a Rerun recording as .rrd; "
        "a folder gets a file for each frame",
    )
    add("--format", choices=list(SUFFIXES), help="what -o writes, if its name does not tell")
    add(
        "--picture",
        metavar="FILE.png",
        help="draw the sweep from above, with the model's boxes; for many frames, a folder",
    )
    add("--min-score", type=_score, metavar="X", help="leave out the boxes with a lower score")
    add(
        "--expect",
        type=Path,
        metavar="FILE",
        help="fail unless the outputs match those in an .npz or .json file, or a test-data folder",
    )
    add("--rtol", type=_tolerance, metavar="X", help="relative tolerance (default 1e-4)")
    add(
        "--atol",
        type=_tolerance,
        metavar="X",
        help="absolute tolerance (default 2e-5 of the largest expected value, and at least 2e-5)",
    )
    add(
        "--time", type=_count, nargs="?", const=20, metavar="RUNS", help="time 20 or RUNS more runs"
    )
    add("--profile", action="store_true", help="print the time by operator type")
    add("--threads", type=_count, default=0, metavar="N", help="default: all cores")
    _sweep_arguments(run)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "onnx-bev", description="Check and run ONNX models with onnx_bev operators."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, *paths: str) -> argparse.ArgumentParser:
        function = getattr(commands, name)
        sub = subparsers.add_parser(name, help=function.__doc__, description=function.__doc__)
        sub.set_defaults(function=function)
        for path in paths:
            sub.add_argument(path, type=Path, metavar=path.upper())
        if paths:
            sub.add_argument(
                "--plugin",
                type=Path,
                action="append",
                default=[],
                metavar="FILE.py",
                help="first run a Python file that defines operators with onnx_bev.operator",
            )
        return sub

    _export_arguments(command("export", "config", "checkpoint", "out"))
    _check_arguments(command("check", "model"))
    _run_arguments(command("run", "model"))
    _score_arguments(command("score"))
    command("convert", "model", "out").add_argument(
        "--fix",
        action="append",
        default=[],
        metavar="FILE",
        help="make the inputs in an .npz file, a test-data folder or [NAME=]FILE.npy constant; "
        "a frame's .json fixes a detector's calibration",
    )
    lower = command("lower", "model", "out")
    lower.add_argument(
        "--skip-empty-road",
        action="store_true",
        help="convolve only the cells that the points have reached, which is faster on a CPU",
    )
    lower.add_argument(
        "--keep-nodes",
        action="store_true",
        help="keep our nodes, and embed their bodies as local functions",
    )
    command("ops").add_argument("name", nargs="?", metavar="NAME")
    demo = command("demo")
    demo.add_argument(
        "--scene", type=Path, metavar="scene.json", help="default: a generated street"
    )
    demo.add_argument("-o", "--output", type=Path, default=Path("demo.png"), metavar="FILE.png")
    return parser


def _options(argv: Sequence[str] | None) -> dict[str, Any]:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest and ("inputs" not in arguments or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.inputs += rest  # argparse drops inputs that follow an option
    return vars(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        _command_start.restore_ctrl_c()
        options = _options(argv)
        for path in options.get("plugin", ()):
            plugins.load(path)
        function = options.pop("function")
        if function is not commands.run:
            _command_start.collect_as_usual()
        with noting_any_compiling():
            function(**options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _command_start.INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (Error, OSError, MemoryError) as error:
        say(error_line(error), sys.stderr)
        return 1
    return 0
