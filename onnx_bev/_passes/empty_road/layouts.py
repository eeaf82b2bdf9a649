"""Which cells of a map are equal. This follows from the occupied cells alone, before any product.

A map `[B, C, H, W]` is held as rows `[count, C]` and a layout, which names each cell's row. Row 0
is always zeros, so it serves for both empty cells and padding. Along one axis, with a window of 3:

    input layout     0 0 0 0 1 2 0 0 0
    output layout    1 1 1 2 3 4 5 1 1    from the windows 000, 001, 012, 120 and 200
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from onnx_bev._compute.jit import helper, kernel
from onnx_bev._opdef import Array

Pair = tuple[int, int]
Pads = tuple[int, int, int, int]
"""Top, left, bottom and right, as in ONNX."""

USUAL_TAPS = 9
"""Those of a 3 x 3 window."""
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
"""2^64 over that ratio. Multiplying by it spreads neighbouring numbers over the high bits."""


class Declined(Exception):
    """This run is left to the dense layers. The message says why."""


@dataclass(frozen=True, eq=False)
class Layout:
    index: Array
    """int32 `[B, H, W]`: the row of each cell."""
    count: int
    """The number of rows, with row 0."""


@dataclass(frozen=True, eq=False)
class Placement:
    """A step's layout, and how its rows come from those of its inputs."""

    layout: Layout
    make_reads: Callable[[], Array] | None = None
    """A wide window's table is large, and a run that turns out not to pay never needs it."""
    writes: Array | None = None
    """`[n, 16]`: the output rows of each tile, with 0 for a cell that it need not store."""

    @functools.cached_property
    def reads(self) -> Array | None:
        """`[n, taps]`: the input rows for each output row after row 0, or for each tile."""
        return None if self.make_reads is None else self.make_reads()


class Geometry(Protocol):
    """How a step's cells depend on those of its inputs. Equal ones give equal placements."""

    @property
    def growth(self) -> float:
        """About how many cells the output has for each of the input's."""

    @property
    def taps(self) -> int:
        """How many cells of an input each cell depends on."""

    def place(self, layouts: tuple[Layout, ...]) -> Placement: ...


@helper
def _are_equal(keys: Array, cell: int, other: int) -> bool:
    differences = 0
    for tap in range(len(keys)):
        differences |= keys[tap, np.uint64(cell)] ^ keys[tap, np.uint64(other)]
    return differences == 0


@helper
def _hash(keys: Array, cell: int) -> int:
    mixed = np.uint64(0)
    for tap in range(len(keys)):
        mixed = (mixed + np.uint64(keys[tap, np.uint64(cell)])) * np.uint64(_GOLDEN_RATIO)
    return np.int64(mixed >> np.uint64(32))  # type: ignore[return-value]


@kernel
def _number(keys: Array, slots: Array, index: Array, firsts: Array) -> int:
    """Number the distinct columns of `keys` from 1, and note where each is first seen.

    `slots` is an empty hash table of those numbers. Its size is a power of 2, with room to spare.
    """
    count, last_slot = 0, len(slots) - 1
    for cell in range(len(index)):
        if cell and _are_equal(keys, cell, cell - 1):  # the usual case, on open road
            index[cell] = index[cell - 1]
            continue
        slot = _hash(keys, cell) & last_slot
        while slots[slot] and not _are_equal(keys, cell, firsts[slots[slot] - 1]):
            slot = (slot + 1) & last_slot
        if not slots[slot]:
            firsts[count] = cell
            count += 1
            slots[slot] = count
        index[cell] = slots[slot]
    return count


def _distinct(planes: list[Array]) -> tuple[Layout, Array]:
    """Give a row to each combination of rows in `planes`. Also returns each one's first cell."""
    shape, cells = planes[0].shape, planes[0].size
    keys = np.ascontiguousarray(np.stack(planes), np.int32).reshape(len(planes), cells)
    slots = np.zeros(2 << cells.bit_length(), np.int32)
    index, firsts = np.empty(cells, np.int32), np.empty(cells, np.int32)
    count = _number(keys, slots, index, firsts)
    return Layout(index.reshape(shape), 1 + count), firsts[:count]


def _padded(index: Array, pads: Pads) -> Array:
    top, left, bottom, right = pads
    batch, height, width = index.shape
    result = np.zeros((batch, top + height + bottom, left + width + right), np.int32)
    result[:, top : top + height, left : left + width] = index
    return result


def _cell_by_cell(source: Layout) -> Placement:
    """Each row gives one row. Row 0 does so only if a cell has it, and the others then move up."""
    first = int(source.index.all())
    layout = source if first else Layout(source.index + 1, source.count + 1)
    return Placement(layout, lambda: np.arange(first, source.count, dtype=np.int32)[:, None])


@dataclass(frozen=True)
class Join:
    """Each cell depends on the same cell of every input."""

    growth = 1
    taps = 1

    def place(self, layouts: tuple[Layout, ...]) -> Placement:
        if len({layout.index.shape for layout in layouts}) > 1:
            raise Declined("maps of different sizes meet")
        if len(layouts) == 1:
            return _cell_by_cell(layouts[0])
        planes = [layout.index for layout in layouts]
        layout, firsts = _distinct(planes)
        return Placement(layout, lambda: np.stack([plane.take(firsts) for plane in planes], 1))


@dataclass(frozen=True)
class Window:
    """Each cell depends on a convolution's window."""

    size: Pair = (1, 1)
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    pads: Pads = (0, 0, 0, 0)

    @property
    def growth(self) -> float:
        return 1 / math.prod(self.strides)

    @property
    def taps(self) -> int:
        return math.prod(self.size)

    @property
    def is_plain_3x3(self) -> bool:
        return self == Window((3, 3), pads=self.pads)

    def place(self, layouts: tuple[Layout, ...]) -> Placement:
        source = layouts[0]
        if self == Window():
            return _cell_by_cell(source)
        is_wide = self.taps > USUAL_TAPS and min(self.size) > 1
        layout, firsts = self._by_lines(source) if is_wide else _distinct(self.planes(source))
        cells = np.unravel_index(firsts, layout.index.shape)
        return Placement(layout, lambda: self.windows(source)[cells].reshape(-1, self.taps))

    def _by_lines(self, layout: Layout) -> tuple[Layout, Array]:
        """Two windows are equal if their lines are. So 15 x 15 taps take 30 planes, not 225."""
        padded = _padded(layout.index, self.pads)
        lines, _ = _distinct([padded[:, :, xs] for xs in self._taps(1, padded.shape[2])])
        return _distinct([lines.index[:, ys] for ys in self._taps(0, padded.shape[1])])

    def windows(self, layout: Layout) -> Array:
        """A view `[B, H, W, *size]` of the rows under each output cell's taps."""
        (stride_y, stride_x), (step_y, step_x) = self.strides, self.dilations
        reach = (self.size[0] - 1) * step_y + 1, (self.size[1] - 1) * step_x + 1
        padded = _padded(layout.index, self.pads)
        windows = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=(1, 2))
        return windows[:, ::stride_y, ::stride_x, ::step_y, ::step_x]

    def planes(self, layout: Layout) -> list[Array]:
        """For each tap, the row that it lies on at each output cell."""
        padded = _padded(layout.index, self.pads)
        along_y, along_x = self._taps(0, padded.shape[1]), self._taps(1, padded.shape[2])
        return [padded[:, ys, xs] for ys in along_y for xs in along_x]

    def _taps(self, axis: int, length: int) -> list[slice]:
        offsets = [tap * self.dilations[axis] for tap in range(self.size[axis])]
        room = length - offsets[-1]
        if room < 1:
            raise Declined("a map is smaller than its window")
        return [slice(offset, offset + room, self.strides[axis]) for offset in offsets]


@dataclass(frozen=True)
class Tiles:
    """A plain 3x3 window, computed in tiles of 4x4 cells that each read 6x6.

    A cell's rounding error comes from all that its tile reads. So a row that several cells share,
    such as the open road's, is computed apart: one huge value must not disturb the whole map.
    """

    pads: Pads
    growth = 1
    taps = 9

    def place(self, layouts: tuple[Layout, ...]) -> Placement:
        window = Window((3, 3), pads=self.pads)
        layout, firsts = _distinct(window.planes(layouts[0]))
        shared = np.flatnonzero(np.bincount(layout.index.reshape(-1)) > 1)
        cells = np.unravel_index(firsts[shared - 1], layout.index.shape)
        apart = _tiles_of_four(window.windows(layouts[0])[cells], shared)
        rows = np.delete(np.arange(1, layout.count), shared - 1)
        in_place = self._tiles_in_place(layouts[0], rows, firsts[rows - 1], layout.index.shape)
        reads, writes = (np.concatenate(pair, dtype=np.int32) for pair in zip(in_place, apart))  # noqa: B905
        return Placement(layout, lambda: reads, writes)

    def _tiles_in_place(
        self, source: Layout, rows: Array, cells: Array, shape: tuple[int, ...]
    ) -> tuple[Array, Array]:
        """The reads and the writes of the map's own tiles, for these rows at these cells."""
        batch, height, width = shape
        to_store = np.zeros(shape, np.int32)
        to_store.reshape(-1)[cells] = rows
        more_rows, more_columns = -height % 4, -width % 4
        to_store = _padded(to_store, (0, 0, more_rows, more_columns))
        writes = to_store.reshape(batch, (height + more_rows) // 4, 4, -1, 4).swapaxes(2, 3)
        has_a_row = np.zeros(writes.shape[:3], bool)
        frame, y, x = np.unravel_index(cells, shape)
        has_a_row[frame, y // 4, x // 4] = True
        needed = np.nonzero(has_a_row)

        top, left, bottom, right = self.pads
        padded = _padded(source.index, (top, left, bottom + more_rows, right + more_columns))
        reads = np.lib.stride_tricks.sliding_window_view(padded, (6, 6), (1, 2))[:, ::4, ::4]
        return reads[needed].reshape(-1, 36), writes[needed].reshape(-1, 16)


def _tiles_of_four(windows: Array, rows: Array) -> tuple[Array, Array]:
    """Made-up tiles with a 3x3 window in each quarter, whose result is in that corner."""
    count = math.ceil(len(rows) / 4)
    quarters, corners = np.zeros((count, 2, 2, 3, 3), np.int32), np.zeros((count, 4, 4), np.int32)
    quarters.reshape(-1, 3, 3)[: len(rows)] = windows
    corners[:, ::3, ::3].flat[: len(rows)] = rows
    return quarters.transpose(0, 1, 3, 2, 4).reshape(-1, 36), corners.reshape(-1, 16)


@dataclass(frozen=True)
class Border:
    """Zeros are put around the map. Its rows stay as they are."""

    pads: Pads
    growth = 1
    taps = 1

    def place(self, layouts: tuple[Layout, ...]) -> Placement:
        return Placement(Layout(_padded(layouts[0].index, self.pads), layouts[0].count))


@dataclass(frozen=True)
class Repeat:
    """Each cell becomes a block of copies. The rows stay as they are."""

    block: Pair
    taps = 1

    @property
    def growth(self) -> int:
        return math.prod(self.block)

    def place(self, layouts: tuple[Layout, ...]) -> Placement:
        index = layouts[0].index.repeat(self.block[1], axis=2).repeat(self.block[0], axis=1)
        return Placement(Layout(index, layouts[0].count))


@dataclass(frozen=True)
class Unfold(Repeat):
    """Each cell becomes a block of n cells, and each row is cut into the n rows of that block."""

    def place(self, layouts: tuple[Layout, ...]) -> Placement:
        _, height, width = layouts[0].index.shape
        part = np.tile(np.arange(self.growth, dtype=np.int32).reshape(self.block), (height, width))
        whole = super().place(layouts).layout
        return Placement(Layout(whole.index * self.growth + part, whole.count * self.growth))
