"""Pairing centres with the points near them, in standard operators and bounded memory.

The centres are sorted along x and cut into strips. Each strip is sorted along y and cut into
chunks. An outer Loop keeps the points within a strip's span of x, and an inner Loop keeps those
within a chunk's span of y. Only they get a distance, and they stay in input order.

Spans are measured from the centres that a strip or chunk really has. So the sorting affects only
the speed, and a runtime may break its ties in any way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onnx_bev._ops.common.rows import Rows, joined_steps, rows_that_fit
from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._tracing import Term, Trace

_CHUNK = 64
"""The most centres in a chunk. Fewer would save pairs, but a Loop's step has a fixed cost."""
_X, _Y = 0, 1


class Pairs(NamedTuple):
    """A chunk of centres, against the points near it."""

    centers: Term
    """`[centres]`: their rows. M stands for a spare one, which is near no point."""
    points: Term
    """`[points]`: their int64 columns in `xyz`, in rising order. N stands for padding."""
    offsets: Sequence[Term]
    """Three of `[centres, points]`: point minus centre, along x, y and z. NaN for padding."""
    same_frame: Term
    """`[centres, points]`."""

    def squared_distances(self) -> Term:
        dx, dy, dz = self.offsets
        return (dx * dx + dy * dy) + dz * dz


def _argsort(g: Trace, keys: Term, axis: int = 0) -> Term:
    return g.TopK(keys, keys.size(axis), axis=axis, largest=0, outputs=2)[1]


def _in_rows(g: Trace, items: Term, width: Term) -> Term:
    """A vector that is not empty, as rows of this width. Its last item fills up the last row."""
    height = (items.size() + width - 1) // width
    places = g.Min(g.arange(height * width), items.size() - 1)
    return g.GatherElements(items, places).reshape(height, width)


def _frame_numbers(g: Trace, counts: Term, total: Term) -> Term:
    """Each row's frame. One more row follows them, alone in frame B."""
    return g.segments(g.vector(counts, 1), total + 1).to(np.int32)


def check_counts(checks: RunChecks) -> None:
    """The `check` of an operator that has StackBallQuery's four inputs."""
    checks.counts("xyz_batch_cnt", "N", "points")
    checks.counts("center_xyz_batch_cnt", "M", "centres")


class Strips:
    """StackBallQuery's four inputs, with the centres sorted."""

    def __init__(self, g: Trace, inputs: Sequence[Term]) -> None:
        xyz, centers, point_counts, center_counts = inputs
        self._g = g
        self._count, self.point_count = centers.size(), xyz.size(1)

        # One more point serves as padding, and one more centre lets the Loops run if M is 0.
        xyz = g.Concat(xyz, np.full((3, 1), np.nan, np.float32), axis=1)
        centers = g.Concat(centers, np.zeros((1, 3), np.float32), axis=0)
        self.points = [xyz.take(axis) for axis in range(3)]
        self._centers = [centers.take(axis, axis=1) for axis in range(3)]
        self._point_frames = _frame_numbers(g, point_counts, self.point_count)
        self._center_frames = _frame_numbers(g, center_counts, self._count)
        self._frame_starts = g.CumSum(g.vector(0, point_counts, 0), 0)

        # NaN would spoil a sort or a span. A centre that is not finite is near no point, so any
        # place will do for it.
        self._places = [g.Where(g.Abs(axis) < np.inf, axis, 0.0) for axis in self._centers[:2]]
        self._strips = self._sort_into_strips(center_counts)

    def _sort_into_strips(self, center_counts: Term) -> Term:
        """`[strips, centres in each]`. The fullest frame has as many strips as one has chunks."""
        g = self._g
        count = g.Max(self._count, [1])
        by_x = _argsort(g, self._places[_X].cut(0, count))
        frames = g.GatherElements(self._center_frames, by_x).to(np.float32)
        # An integer key could pass 2^31. This one may be rounded, which only costs time.
        fractions = g.arange(count).to(np.float32) / count.to(np.float32)
        by_frame_and_x = g.GatherElements(by_x, _argsort(g, frames + fractions))

        fullest = g.ReduceMax(g.vector(center_counts, 1)).to(np.float32)
        chunks = g.Ceil(g.Sqrt(fullest / float(_CHUNK))).to(np.int64)
        strips = _in_rows(g, by_frame_and_x, g.Min(chunks * _CHUNK, count))
        by_y = _argsort(g, self._places[_Y].take(strips), axis=1)
        return g.GatherElements(strips, by_y, axis=1)

    def first_points(self) -> Term:
        """int32 `[M, 1]`: the column at which each centre's frame starts."""
        frames = self._center_frames.cut(0, self._count)
        return self._g.GatherElements(self._frame_starts, frames).to(np.int32).new_axis(1)

    def area(self) -> Term:
        """Roughly the area over which the centres of all frames are spread, to guess a reach."""
        g = self._g
        # Even places along a line of length 4 lie 1 from their mean, on average.
        width, depth = (4.0 * g.ReduceMean(g.Abs(at - g.ReduceMean(at))) for at in self._places)
        return width * depth * (self._frame_starts.size() - 2).to(np.float32)

    def search(
        self,
        reach: Term | float,
        choose: Callable[[Pairs], Sequence[Term]],
        results: Sequence[Rows],
        least_points: int,
        elements_per_center: Callable[[Term], Term] = lambda points: points,
    ) -> list[Term]:
        """Make results with a row for each centre, a chunk of centres at a time.

        Args:
            reach: One number, or `[M]`. A centre meets at least those points of its frame that are
                no further than this along x and along y.
            choose: Makes a chunk's rows of each result.
            results: Their types and shapes.
            least_points: Padding gives each chunk at least this many.
            elements_per_center: How large the tensors of `choose` may be for a number of points.
        """
        g = self._g
        reach = g.Concat(g.full([self._count], 0.0) + reach, [0.0], axis=0)  # as long as `_places`
        # Rounding is monotonic, so a point within the exact span is within the rounded one.
        lows = [place - reach for place in self._places]
        highs = [place + reach for place in self._places]
        padding = g.Tile(self.point_count, [least_points])  # an Expand makes onnxruntime warn

        def each_row(
            rows: Term, axis: int, visit: Callable[[Term, Term, Term], Sequence[Term]]
        ) -> list[Term]:
            """Call `visit(centres, low, high)` for each row of centres, and join the results."""
            low = g.ReduceMin(lows[axis].take(rows), [1])
            high = g.ReduceMax(highs[axis].take(rows), [1])
            return joined_steps(
                g,
                rows.size(),
                lambda step: visit(rows.take(step), low.take(step), high.take(step)),
                results,
            )

        def visit_strip(strip: Term, low: Term, high: Term) -> list[Term]:
            points = self._points_in_strip(strip, low, high)
            ys = g.GatherElements(self.points[_Y], points)

            def visit_chunk(chunk: Term, low: Term, high: Term) -> Sequence[Term]:
                near = g.GatherElements(points, g.where_true((ys >= low) & (ys <= high)))
                return choose(self._pairs(chunk, g.vector(near, padding)))

            fitting = rows_that_fit(g, elements_per_center(points.size() + least_points))
            width = g.Max(g.Min(fitting, strip.size(), [_CHUNK]), [1])
            chosen = each_row(_in_rows(g, strip, width), _Y, visit_chunk)
            return [rows.cut(0, strip.size()) for rows in chosen]

        return self._in_input_order(each_row(self._strips, _X, visit_strip))

    def _points_in_strip(self, strip: Term, low: Term, high: Term) -> Term:
        """The points of a strip's frames with an x from `low` to `high`, and one of padding."""
        g = self._g
        frames = g.GatherElements(self._center_frames, strip)
        start = self._frame_starts.take(g.ReduceMin(frames))
        stop = self._frame_starts.take(g.ReduceMax(frames) + np.int32(1))
        xs = self.points[_X].cut(start, stop)
        return g.vector(start + g.where_true((xs >= low) & (xs <= high)), self.point_count)

    def _pairs(self, chunk: Term, points: Term) -> Pairs:
        g = self._g
        column = chunk.new_axis(1)
        offsets = [
            g.GatherElements(of_points, points) - of_centers.take(column)
            for of_points, of_centers in zip(self.points, self._centers, strict=True)
        ]
        frames = g.GatherElements(self._point_frames, points)
        same_frame = frames.equals(self._center_frames.take(column))
        return Pairs(chunk, points, offsets, same_frame)

    def _in_input_order(self, results: Sequence[Term]) -> list[Term]:
        """A centre that fills up the last strip has several rows, all alike. Any of them serves."""
        g = self._g
        centers = self._strips.reshape(-1)
        rows = g.ScatterElements(g.full([self._count + 1], 0), centers, g.arange(centers.size()))
        return [result.take(rows.cut(0, self._count)) for result in results]
