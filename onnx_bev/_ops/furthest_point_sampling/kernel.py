"""Furthest point sampling on a k-d tree, with exactly the plain algorithm's result.

Each node knows its bounding box and its furthest point. A new sample skips every node whose box is no
nearer than that point's distance. Rounding is monotonic, so the float32 distance to a box never exceeds
the float32 distance to a point in it.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import kernel
from onnx_bev._compute.kdtree import kd_order, leaf_count
from onnx_bev._spec import Array

_LEAF_SIZE = 192
_LAST = 0x7FFFFFFF
_ZERO = np.float32(0)


@kernel
def _sample(point_xyz: Array, nearest_temp: Array | None, leaves: int, index: Array, start: int, stop: int) -> None:
    count = point_xyz.shape[2]
    slots = (-(-count // leaves) + 31) & -32  # whole vectors: a leaf repeats its last point
    order = np.empty(count, np.int64)
    xs, ys = np.empty((leaves, slots), np.float32), np.empty((leaves, slots), np.float32)
    zs, nearest = np.empty((leaves, slots), np.float32), np.empty((leaves, slots), np.float32)
    ids = np.empty((leaves, slots), np.int32)
    boxes = np.empty((2 * leaves, 6), np.float32)
    # A distance's bits above the reversed index: the greatest is the furthest point, and the lowest on a tie.
    best = np.empty(2 * leaves, np.int64)
    queue = np.empty(2 * leaves, np.uint32)

    for item in range(start, stop):
        points = point_xyz[item]
        kd_order(points, leaves, order)
        for leaf in range(leaves):
            low, high = count * leaf // leaves, count * (leaf + 1) // leaves
            for axis in range(3):
                boxes[leaves + leaf, axis], boxes[leaves + leaf, 3 + axis] = np.inf, -np.inf
            for slot in range(slots):
                point = np.uint64(order[min(low + slot, high - 1)])
                xs[leaf, slot], ys[leaf, slot], zs[leaf, slot] = points[0, point], points[1, point], points[2, point]
                ids[leaf, slot] = point
                nearest[leaf, slot] = 1e10 if nearest_temp is None else abs(nearest_temp[item, point])
                for axis in range(3):
                    boxes[leaves + leaf, axis] = min(boxes[leaves + leaf, axis], points[axis, point])
                    boxes[leaves + leaf, 3 + axis] = max(boxes[leaves + leaf, 3 + axis], points[axis, point])
        for parent in range(leaves - 1, 0, -1):
            for axis in range(3):
                boxes[parent, axis] = min(boxes[2 * parent, axis], boxes[2 * parent + 1, axis])
                boxes[parent, 3 + axis] = max(boxes[2 * parent, 3 + axis], boxes[2 * parent + 1, 3 + axis])
        for parent in range(2 * leaves):
            best[parent] = _LAST << 32  # beyond infinity, so that the first sample reaches every leaf

        index[item, 0] = taken = 0
        for step in range(1, index.shape[1]):
            x, y, z = points[0, taken], points[1, taken], points[2, taken]
            queue[0], done, queued = 1, 0, 1
            while done < queued and queue[done] < leaves:  # level by level, down to the leaves
                for side in range(2):
                    node = np.uint32(2 * queue[done] + side)
                    dx = max(max(boxes[node, 0] - x, x - boxes[node, 3]), _ZERO)
                    dy = max(max(boxes[node, 1] - y, y - boxes[node, 4]), _ZERO)
                    dz = max(max(boxes[node, 2] - z, z - boxes[node, 5]), _ZERO)
                    queue[np.uint64(queued)] = node
                    queued += np.float32((dx * dx + dy * dy) + dz * dz).view(np.int32) < best[node] >> 32
                done += 1
            for position in range(done, queued):
                row, top = np.uint32(queue[position] - leaves), np.int32(0)
                for slot in range(slots):
                    dx, dy, dz = xs[row, slot] - x, ys[row, slot] - y, zs[row, slot] - z
                    bits = np.float32((dx * dx + dy * dy) + dz * dz).view(np.int32)
                    bits = min(bits, np.float32(nearest[row, slot]).view(np.int32))
                    nearest[row, slot] = np.int32(bits).view(np.float32)
                    top = max(top, bits)
                lowest = np.int32(_LAST)
                for slot in range(slots):
                    owner = ids[row, slot]
                    tied = np.float32(nearest[row, slot]).view(np.int32) == top
                    lowest = min(lowest, owner if tied else np.int32(_LAST))
                best[queue[position]] = np.int64(top) << 32 | (_LAST - lowest)
            for position in range(done - 1, -1, -1):
                node = queue[position]
                best[node] = max(best[np.uint32(2 * node)], best[np.uint32(2 * node + 1)])
            index[item, step] = taken = _LAST - (best[1] & _LAST)


def run(ctx: Context, point_xyz: Array, nearest_temp: Array | None, *, num_points: int) -> tuple[Array]:
    batch, _, count = point_xyz.shape
    index = np.empty((batch, num_points), np.int32)
    cost = batch * (50 * count + 300 * num_points)
    ctx.split(batch, cost, _sample, point_xyz, nearest_temp, leaf_count(count, _LEAF_SIZE), index)
    return (index,)
