"""Whole detectors against an earlier release, which runs its own export of each in a child.

ONNX_BEV_RELEASE names a checkout of that release. Its files lie in the folder `release`, among
those that ONNX_BEV_DETECTORS names.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import onnx_bev
from tests.benchmarks import frames
from tests.benchmarks.harness import Row, runner
from tests.support import ROOT, options

_RELEASE = "ONNX_BEV_RELEASE"
_TARGETS = {"pointpillar": 1.6, "second": 1.3, "centerpoint": 1.3}
_TWO_THREADS, _LOWERED, _START = 1.7, 1.8, 1.5

# For each line that it reads, it runs the frame and prints the scores.
_SERVE = """
import sys, numpy as np, onnx_bev, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
if sys.argv[3] == "lowered":
    session = onnxruntime.InferenceSession(onnx_bev.lower(sys.argv[1]).SerializeToString(), options)
else:
    session = onnx_bev.InferenceSession(sys.argv[1], options)
feed = {"points": np.load(sys.argv[2])}
for _ in sys.stdin:
    print(*session.run(None, feed)[1], flush=True)
"""


class Child:
    """A session of the onnx_bev in a checkout. Calling it runs one frame."""

    def __init__(self, checkout, path, points, how="as it is"):
        self._folder = tempfile.TemporaryDirectory()
        np.save(sweep := Path(self._folder.name, "points.npy"), points)
        command = [sys.executable, "-c", _SERVE, path.resolve(), sweep, how]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen(command, cwd=checkout, env=_importing(checkout), **pipes)

    def __call__(self):
        print(file=self._process.stdin, flush=True)
        return None, np.float32(self._process.stdout.readline().split())

    def peak_mb(self):
        """Of the whole process. Linux only."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.communicate()
        self._folder.cleanup()


def _importing(checkout, **more):
    return {**os.environ, "PYTHONPATH": str(checkout), **more}


def _pairs():
    """Each file of ours, with the release's."""
    if _RELEASE not in os.environ:
        print(f"The release is skipped: {_RELEASE} names no checkout", file=sys.stderr)
        return []
    pairs = [(path, path.parent / "release" / path.name) for path in frames.files()]
    return [(ours, theirs) for ours, theirs in pairs if theirs.exists()]


def against_the_release():
    for path, released in _pairs():
        target = next((value for word, value in _TARGETS.items() if word in path.stem), None)
        road = frames.road(path)
        cases = {
            "": (road, target),
            ", points everywhere": (frames.everywhere(path), 1),
            ", 50 points": (road[:: len(road) // 50], 1),
        }
        for name, (points, goal) in cases.items():
            check = frames.same_scores if points is road else None  # elsewhere ties decide
            with (
                Child(ROOT, path, points) as ours,
                Child(os.environ[_RELEASE], released, points) as theirs,
            ):
                yield Row(path.stem + name, ours, {"the release": theirs}, goal, check)
                print(f"Peak MB: {ours.peak_mb():.0f}, and the release {theirs.peak_mb():.0f}")


def two_threads():
    for path in frames.files():
        feed = {"points": frames.road(path)}
        one, two = (runner(onnx_bev.InferenceSession(path, options(n)), feed) for n in (1, 2))
        yield Row(
            f"{path.stem}, two threads", two, {"one thread": one}, _TWO_THREADS, frames.same_scores
        )


def lowered_against_the_release():
    for path, released in _pairs():
        points, lowered = frames.road(path), onnx_bev.lower(path, skip_empty_road=True)
        session = onnxruntime.InferenceSession(lowered.SerializeToString(), options(1))
        ours, target = (
            runner(session, {"points": points}),
            None if "centerpoint" in path.stem else _LOWERED,
        )
        with Child(os.environ[_RELEASE], released, points, "lowered") as theirs:
            yield Row(
                f"{path.stem}, --skip-empty-road",
                ours,
                {"the release, lowered": theirs},
                target,
                frames.same_scores,
            )


def _seconds_to_run(checkout, path, sweep, cache):
    command = [sys.executable, "-m", "onnx_bev", "run", path.resolve(), sweep]
    start = time.perf_counter()
    env = _importing(checkout, NUMBA_CACHE_DIR=str(cache))
    subprocess.run(command, cwd=checkout, env=env, capture_output=True, check=True)
    return time.perf_counter() - start


def report_first_boxes():
    print("\n| `onnx-bev run` | Kernels | Ours, s | The release, s | Release / ours | Target |")
    print("| --- " * 6 + "|")
    for path, released in _pairs():
        with tempfile.TemporaryDirectory() as folder:
            np.save(sweep := Path(folder, "points.npy"), frames.road(path))
            sides = [
                (ROOT, path, sweep, Path(folder, "ours")),
                (os.environ[_RELEASE], released, sweep, Path(folder, "theirs")),
            ]
            cold, *warm = ([_seconds_to_run(*side) for side in sides] for _ in range(4))
        for kernels, (ours, theirs) in {
            "To compile": cold,
            "Compiled": map(statistics.median, zip(*warm, strict=True)),
        }.items():
            target = f"{_START}{' **missed**' * (theirs / ours < _START)}"
            print(
                f"| {path.stem} | {kernels} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} | {target} |",
                flush=True,
            )


GROUPS = (against_the_release, two_threads, lowered_against_the_release)
