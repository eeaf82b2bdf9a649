"""`onnx-bev run --time` and `--profile`: the time of a run, and of each type of operator."""

from __future__ import annotations

import json
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime

from onnx_bev._opdef import Array
from onnx_bev._runtime import bridge
from onnx_bev._runtime.empty_road.applying import reports
from onnx_bev._runtime.session import InferenceSession

_RUNS = 5


def time_runs(session: InferenceSession, feed: Mapping[str, Array], runs: int) -> str:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(1000 * (time.perf_counter() - start))
    median = statistics.median(times)
    return f"{runs} runs: median {median:.3f} ms, from {min(times):.3f} to {max(times):.3f}"


def profile(model: Path, options: onnxruntime.SessionOptions, feed: Mapping[str, Array]) -> str:
    """A table of the time that a run spends in each type of operator. It changes `options`.

    A line follows for each stack of layers that can skip the empty road.
    """
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder, "profile"))
        session = InferenceSession(model, options)
        for _ in range(1 + _RUNS):
            session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_bytes())

    # The first run compiles kernels and allocates memory. A very long profile is cut short.
    ends = [event["ts"] + event["dur"] for event in events if event["name"] == "model_run"]
    start, runs = (ends[0], len(ends) - 1) if len(ends) > 1 else (0, 1)
    end = ends[-1] if ends else float("inf")
    nodes = [event for event in events if event["cat"] == "Node" and start <= event["ts"] <= end]
    calls = Counter(map(_operator, nodes))
    times = _own_times(nodes)

    total = sum(times.values()) or 1
    lines = [f"{'operator':36}{'calls':>7}{'ms':>11}{'share':>8}"]
    for name, spent in times.most_common():
        share = spent / total
        lines.append(f"{name:36}{calls[name] // runs:7}{spent / runs / 1000:11.3f}{share:8.1%}")
    return "\n".join([*lines, *reports(session._bev_kernels.handles)])


def _operator(event: dict[str, Any]) -> str:
    name = event["args"]["op_name"]
    return bridge.operator_behind(name) or name


def _own_times(nodes: list[dict[str, Any]]) -> Counter[str]:
    """Microseconds by operator. A Loop's or an If's time does not count that of its nodes."""
    times: Counter[str] = Counter()
    enclosing: list[dict[str, Any]] = []
    for event in sorted(nodes, key=lambda event: (event["ts"], -event["dur"])):
        while enclosing and event["ts"] >= enclosing[-1]["ts"] + enclosing[-1]["dur"]:
            enclosing.pop()
        times[_operator(event)] += event["dur"]
        if enclosing:
            times[_operator(enclosing[-1])] -= event["dur"]
        if event["args"]["op_name"] in ("If", "Loop", "Scan"):
            enclosing.append(event)
    return times
