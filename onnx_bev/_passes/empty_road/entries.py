"""The ways in which a canvas's occupied cells get to the session's bridge node.

onnxruntime-extensions copies every input, and a canvas has tens of megabytes. So the node gets
either the operands of the scatter, which then need not run, or the cells that a scan finds. Only an
image, or a canvas that is nearly full, goes whole.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import Shape
from onnx_bev._passes.empty_road.layouts import Declined, Layout
from onnx_bev._passes.empty_road.sizes import ExpectedShapes, joined, require_shape
from onnx_bev._passes.graph.matching import Unmatched, operand, require, source
from onnx_bev._passes.graph.values import fixed_shape, shape_of
from onnx_bev._passes.standard.constants import Constants, stored_tensor
from onnx_bev._tracing import END, Term, Trace

_FULLEST = 0.5
"""With a greater share of its cells occupied, a scanned canvas goes whole."""
_RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_LARGEST_CANVAS = 2**29
_MOST_COORDINATES = 3
"""The bridge node takes five operands, of which the sizes and the updates are two."""

Occupied = tuple[Layout, Callable[[], Array]]
"""A canvas's layout, and what makes its rows. A frame that is too full never needs those."""


def _layout_of(is_occupied: Array) -> Layout:
    """A row for each occupied cell, in order."""
    count = np.count_nonzero(is_occupied)
    index = np.zeros(is_occupied.shape, np.int32)
    index[is_occupied] = np.arange(1, 1 + count)
    return Layout(index, 1 + int(count))


@functools.lru_cache(maxsize=16)
def _every_cell(shape: tuple[int, ...]) -> Layout:
    """It is the same object each time, so that what was planned for it can be used again."""
    return _layout_of(np.ones(shape, bool))


@dataclass(frozen=True)
class Whole:
    """Every cell has a row of its own."""

    cost = 120
    """For each element of the map, in the unit of the steps' costs."""

    def operands(self, g: Trace, canvas: ir.Value) -> list[Term]:
        return [g.term(canvas).transpose(0, 2, 3, 1)]

    def occupied(self, arrays: Sequence[Array]) -> Occupied:
        (cells,) = arrays
        rows = cells.reshape(-1, cells.shape[3])
        zeros = np.zeros((1, cells.shape[3]), np.float32)
        return _every_cell(cells.shape[:3]), lambda: np.concatenate([zeros, rows], dtype=np.float32)


@dataclass(frozen=True)
class Scan:
    """Standard nodes pick out the cells that are not all zero. This serves for any canvas."""

    declared: Shape | None
    cost = 60

    def operands(self, g: Trace, canvas: ir.Value) -> list[Term]:
        """No Shape node is used; see `sizes`. Two thin slices show the real sizes."""
        maps = g.term(canvas)
        is_occupied = ~_reduced("ReduceL1", maps, 1).equals(0.0)  # true of NaN too
        is_occupied = g.Flatten(is_occupied.to(np.float32), axis=1)
        share_by_cell = _reduced("ReduceMean", is_occupied, 0)
        is_too_full = _reduced("ReduceMean", share_by_cell, 0).reshape(1) > _FULLEST

        cells = g.where_true(share_by_cell > 0.0)
        cells = cells.cut(0, g.Where(is_too_full, [0], [END]))
        first_column = g.Slice(maps, [0, 0], [1, 1], [1, 3])
        first_row = g.Slice(maps, [0, 0], [1, 1], [0, 2])
        features = g.Flatten(maps, axis=2).take(cells, axis=1)
        if_too_full = maps.cut(0, g.Where(is_too_full, [END], [0]))
        return [first_column, first_row, cells, features, *Whole().operands(g, if_too_full.value)]

    def occupied(self, arrays: Sequence[Array]) -> Occupied:
        """`features` is `[B * C, cells]`, for the cells that are occupied in any frame."""
        first_column, first_row, cells, features, whole = arrays
        if first_column.ndim != 4:
            raise Declined("the canvas has an unexpected shape")
        batch, _, height, _ = first_column.shape
        _, channels, _, width = first_row.shape
        require_shape((batch, channels, height, width), self.declared)
        if whole.size:
            return Whole().occupied([whole])
        if not batch * channels * height * width:
            raise Declined("the canvas has an unexpected shape")
        features = features.reshape(batch, channels, len(cells))
        frames, picks = np.nonzero(features.any(axis=1))
        is_occupied = np.zeros((batch, height * width), bool)
        is_occupied[frames, cells[picks]] = True
        layout = _layout_of(is_occupied.reshape(batch, height, width))
        zeros = np.zeros((1, channels), np.float32)
        return layout, lambda: np.concatenate([zeros, features[frames, :, picks]], dtype=np.float32)


def _reduced(op_type: str, x: Term, axis: int) -> Term:
    if x.trace.opset < 18:
        return x.trace.op(op_type, x, axes=[axis], keepdims=0)
    return x.trace.op(op_type, x, [axis], keepdims=0)


@dataclass(frozen=True)
class Scatter:
    """The canvas is a ScatterND onto zeros, whose elements are then only moved about.

    One step along an axis of those zeros is a fixed step through the canvas's cells, or else
    through its channels. `dense()`, which makes `[1, D, H, W, C]` into `[1, C * D, H, W]`, has
    the cell strides `(0, 0, W, 1, 0)` and the channel strides `(0, 1, 0, 0, D)`.

    It lives as long as the session, so it holds no node: one would keep the whole model alive.
    """

    canvas_shape: tuple[int, ...]
    sizes: tuple[int, ...]
    cell_strides: Array
    channel_strides: Array
    expected: ExpectedShapes
    cost = 0

    def operands(self, g: Trace, canvas: ir.Value) -> list[Term]:
        return [joined(g, shape_inputs(making_of(canvas))), *map(g.term, scattered_in(canvas))]

    def occupied(self, arrays: Sequence[Array]) -> Occupied:
        shapes, updates, *indices = arrays
        self.expected.require(shapes)
        coordinates = self._checked(indices, updates)
        depth = len(coordinates)
        batch, channels, height, width = self.canvas_shape

        cells = _offsets(coordinates, self.cell_strides)
        is_occupied = np.zeros(batch * height * width, bool)
        is_occupied[cells] = updates.size > 0
        layout = _layout_of(is_occupied.reshape(batch, height, width))

        def make_rows() -> Array:
            row_starts = layout.index.reshape(-1)[cells] * np.int64(channels)
            starts = row_starts + _offsets(coordinates, self.channel_strides)
            in_update = np.tensordot(
                self.channel_strides[depth:], np.indices(self.sizes[depth:]), 1
            )
            targets = np.broadcast_to(np.add.outer(starts, in_update), updates.shape)
            rows = np.zeros((layout.count, channels), np.float32)
            rows.put(targets, updates)  # of repeated indices the last wins, as on one thread
            return rows

        return layout, make_rows

    def _checked(self, indices: Sequence[Array], updates: Array) -> list[Array]:
        """An array for each indexed axis, none negative. ScatterND itself reports what is wrong."""
        if len(indices) == 1:
            indices = list(np.moveaxis(indices[0], -1, 0)) if indices[0].ndim else []
        depth = len(indices)
        if not 0 < depth <= len(self.sizes) or not _fit(indices, self.sizes[depth:], updates):
            raise Declined("the scatter's shapes do not fit")
        if self.cell_strides[depth:].any():
            raise Declined("an update covers several cells")
        coordinates = []
        for array, size in zip(indices, self.sizes, strict=False):
            least = array.min(initial=0)
            if least < -size or array.max(initial=0) >= size:
                raise Declined("an index is off the canvas")
            coordinates.append(array % size if least < 0 else array)
        return coordinates


def _fit(coordinates: Sequence[Array], update_shape: tuple[int, ...], updates: Array) -> bool:
    try:
        return updates.shape == (*np.broadcast(*coordinates).shape, *update_shape)
    except ValueError:
        return False


def _offsets(coordinates: Any, strides: Array) -> Array:
    """It is only as large as the coordinates that count, which may be far smaller than all."""
    pairs = zip(coordinates, strides, strict=False)
    return np.asarray(sum(array * stride for array, stride in pairs if stride), np.int64)


def scattered_in(canvas: ir.Value) -> list[ir.Value | None]:
    """The updates of a canvas's ScatterND, and then its indices: whole, or one for each axis."""
    _, indices, updates = making_of(canvas)[-1].inputs
    return [updates, *(_coordinates_in(indices) or [indices])]


def _coordinates_in(indices: ir.Value | None) -> list[ir.Value | None]:
    """The coordinates before an exporter expands and joins them, if that is how it makes `indices`.

    For `canvas[:, cells] = pillars` they are `[C, 1]` and `[N]`, and `indices` is `[C, N, 2]`.
    """
    try:
        parts = source(indices, "Concat", axis=-1).inputs
        require(1 < len(parts) <= _MOST_COORDINATES)
        return [_before_expansion(part) for part in parts]
    except Unmatched:
        return []


def _before_expansion(part: ir.Value | None) -> ir.Value | None:
    """`x`, if `part` is `Unsqueeze(Expand(x, shape), -1)`."""
    unsqueeze = source(part, "Unsqueeze")
    axes = operand(unsqueeze, 1)
    stored = None if axes is None else stored_tensor(axes)
    require(stored is not None and stored.numpy().ravel().tolist() == [-1])
    return operand(source(operand(unsqueeze, 0), "Expand"), 0)


Entry = Scan | Scatter | Whole


def making_of(canvas: ir.Value) -> list[ir.Node]:
    """From the canvas backwards: the nodes that only move elements, and the one before them."""
    nodes, value = [], canvas
    while (node := value.producer()) is not None:
        nodes.append(node)
        is_lone_concat = node.op_type == "Concat" and len(node.inputs) == 1
        moves = is_lone_concat or node.op_type in (*_RESHAPES, "Transpose")
        if node.domain or not moves or not node.inputs or node.inputs[0] is None:
            break
        value = node.inputs[0]
    return nodes


def blank_of(canvas: ir.Value) -> ir.Value | None:
    """What a plain ScatterND that makes the canvas starts from, before any Expand."""
    scatter = making_of(canvas)[-1]
    reduction = scatter.attributes.get_string("reduction", "none")
    if (scatter.domain, scatter.op_type, reduction) != ("", "ScatterND", "none"):
        return None
    if len(scatter.inputs) != 3 or None in scatter.inputs:
        return None
    blank: Any = scatter.inputs[0]
    node = blank.producer()
    return node.inputs[0] if node and node.op_type == "Expand" and node.inputs else blank


def shape_inputs(nodes: list[ir.Node]) -> list[Any]:
    """For `making_of` a canvas: what sizes the blank, and then each Reshape's shape."""
    shapes, value = [], nodes[-1].inputs[0]
    for op_type, slot in (("Expand", 1), ("ConstantOfShape", 0)):
        node = value and value.producer()
        if node and node.op_type == op_type:
            shapes.append(operand(node, slot))
            value = operand(node, 0)
    return shapes + [operand(node, 1) for node in reversed(nodes) if node.op_type == "Reshape"]


def entry_for(canvas: ir.Value, constants: Constants) -> Entry:
    blank, nodes = blank_of(canvas), making_of(canvas)
    scan = Scan(shape_of(canvas))
    if blank is None or not _is_zero(blank, constants) or not all(map(_has_fixed_axes, nodes)):
        return scan
    is_filled = (node := blank.producer()) is not None and node.op_type == "ConstantOfShape"
    stored = () if is_filled else np.shape(constants.get(blank))  # type: ignore[arg-type]
    return _as_strides(nodes, stored) or scan


def _has_fixed_axes(node: ir.Node) -> bool:
    axes = operand(node, 1) if node.op_type in ("Squeeze", "Unsqueeze") else None
    return axes is None or stored_tensor(axes) is not None


def _is_zero(blank: ir.Value, constants: Constants) -> bool:
    node = blank.producer()
    if node is not None and node.op_type == "ConstantOfShape":
        fill = node.attributes.get_tensor("value")
        return fill is None or not fill.numpy().any()
    array = constants.get(blank)
    return array is not None and not array.any()


def _as_strides(nodes: list[ir.Node], stored: tuple[int, ...]) -> Scatter | None:
    """Undo the moves on an array of the canvas's shape, and see what strides NumPy gives it."""
    shapes: list[Any] = [fixed_shape(node.outputs[0]) for node in nodes]
    if not all(shapes) or len(shapes[0]) != 4:
        return None
    counts = {math.prod(shape) for shape in shapes}  # stale declarations may disagree
    if len(counts) > 1 or not 0 < counts.pop() <= _LARGEST_CANVAS:
        return None
    view = whole = np.empty(shapes[0], np.uint8)  # never written, so it takes no memory
    for node, shape_before in zip(nodes, shapes[1:], strict=False):
        if node.op_type == "Transpose":
            order = node.attributes.get_ints("perm") or range(view.ndim)[::-1]
            view = view.transpose(np.argsort(order))
        view = view.reshape(shape_before)
    if not np.may_share_memory(view, whole):  # no strides could describe it, so NumPy copied it
        return None

    _, channels, height, width = whole.shape
    plane, frame = height * width, channels * height * width
    cell_strides, channel_strides = np.zeros((2, view.ndim), np.int64)
    for axis, (size, stride) in enumerate(zip(view.shape, view.strides, strict=True)):
        if size == 1:
            continue
        if plane % (size * stride) == 0:
            cell_strides[axis] = stride
        elif stride % plane == 0 and frame % (size * stride) == 0:
            channel_strides[axis] = stride // plane
        elif stride % frame == 0:
            cell_strides[axis] = stride // channels
        else:
            return None
    moves = zip(nodes, shapes[1:], shapes, strict=False)
    reshapes = [(before, after) for node, before, after in moves if node.op_type == "Reshape"]
    expected = ExpectedShapes(stored, view.shape, reshapes[::-1])
    return Scatter(whole.shape, view.shape, cell_strides, channel_strides, expected)
