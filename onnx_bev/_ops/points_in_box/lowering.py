"""A Loop over chunks of boxes, with about 250,000 pairs at once. Time is points x boxes."""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._tracing import Carried, Term, Trace

_PAIRS = 2**18


def _turn(g: Trace, yaw: Term) -> tuple[Term, Term]:
    """The cosine and the sine. Older onnxruntimes have no float64 Cos."""
    yaw = yaw.to(np.float64)
    half_sin = g.Sin(yaw * np.float64(0.5))
    cos = np.float64(1) - np.float64(2) * half_sin * half_sin
    return cos.to(np.float32), g.Sin(yaw).to(np.float32)


def _inside(g: Trace, boxes: Term, planar: list[Term], margin: float) -> Term:
    """`[B, T, N]`, for boxes `[B, 7, T, 1]` and the points' three coordinates `[B, 1, N]`."""
    *middle, dx, dy, dz, yaw = (boxes.take(row, axis=1) for row in range(7))
    x, y, z = (point - centre for point, centre in zip(planar, middle, strict=True))
    cos, sin = _turn(g, yaw)
    along = g.Abs(x * cos + y * sin) - dx * 0.5 < margin
    across = g.Abs(y * cos - x * sin) - dy * 0.5 < margin
    return along & across & (g.Abs(z) <= dz * 0.5)


def check(checks: RunChecks) -> None:
    checks.finite("boxes")


def build(g: Trace, boxes: Term, pts: Term, *, margin: float) -> list[Term]:
    frames, points, count = pts.size(0), pts.size(1), boxes.size(2)
    fitting = g.vector(_PAIRS) // (frames * points + 1)
    chunk = g.Max(g.Min(fitting, count), [1])
    steps = count // chunk + 1
    # The boxes are padded to whole chunks, with some of negative height, which hold nothing.
    padding = g.full([frames, 7, steps * chunk - count], -1.0)
    boxes = g.Concat(boxes, padding, axis=2).new_axis(3)
    planar = [pts.take(axis, axis=2).new_axis(1) for axis in range(3)]
    nobody = count.to(np.int32)

    def body(step: Term, first: Term) -> list[Term]:
        start = step * chunk
        is_inside = _inside(g, boxes.cut(start, start + chunk, axis=2), planar, margin)
        numbers = (g.arange(chunk) + start).to(np.int32).new_axis(1)
        return [g.Min(first, g.ReduceMin(g.Where(is_inside, numbers, nobody), [1], keepdims=0))]

    (first,) = g.loop(steps, body, [Carried(g.full([frames, points], nobody), np.int32, 2)])
    return [g.Where(first < nobody, first, np.int32(-1))]
