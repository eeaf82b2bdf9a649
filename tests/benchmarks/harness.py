"""Timing contenders side by side, and their memory."""

import ctypes
import gc
import re
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

import onnx_bev
from onnx_bev._opdef import Case
from tests.support import OPS, feeds, model_of, options, stock

_ROUNDS = 7
_TURN_SECONDS = 0.06
_SETTLE_SECONDS = 0.03
"""Lets the last contender's spinning threads go to sleep."""


@dataclass
class Row:
    """Ours against the fastest of `peers`. `check(ours, peer)` compares their results before any timing."""

    name: str
    ours: object
    peers: dict
    target: float | None = None
    check: object = None
    notes: list = field(default_factory=list)


def model(name, inputs, attrs, constants=()):
    return model_of(OPS[name], Case("", inputs, attrs), constants=constants)


def runner(session, feed):
    return lambda: session.run(None, feed)


def ours(name, inputs, attrs, constants=(), threads=0):
    """A call of `session.run` on a model of one node."""
    session = onnx_bev.InferenceSession(model(name, inputs, attrs, constants), options(threads))
    return runner(session, feeds(Case("", inputs), constants))


def lowered(name, inputs, attrs, threads=1):
    """The same call on the lowered model, in stock onnxruntime."""
    return runner(stock(onnx_bev.lower(model(name, inputs, attrs)), threads), inputs)


def _kilobytes(key):
    return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def first_calls(call):
    """A contender's result, and the MB that its first two calls add to the process's peak. Linux only."""
    if not Path("/proc/self/clear_refs").exists():
        return call(), float("nan")
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _kilobytes("VmRSS")
    call()
    result = call()
    return result, (_kilobytes("VmHWM") - before) / 1024


def medians(calls):
    """Each call's median milliseconds, over turns that the calls take in rotation."""
    times = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, found in zip(calls, times, strict=True):
            time.sleep(_SETTLE_SECONDS)
            end, turn = time.perf_counter() + _TURN_SECONDS, []
            while (start := time.perf_counter()) < end or len(turn) < (
                2 if turn and turn[0] < 0.2 else 1
            ):
                call()
                turn.append(time.perf_counter() - start)
            found += turn[1:] or turn  # the first call finds the caches cold
    return [1000 * statistics.median(found) for found in times]
