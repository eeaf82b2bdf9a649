"""A balanced k-d tree without pointers.

Node 1 is the root, and node k has the children 2k and 2k + 1. With L leaves, leaf j is node L + j.
The points are put in an order in which every node owns one stretch, which `span` gives. Median
splits keep the tree balanced whatever the outliers.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.sorting import INDEX_BITS, sort_key
from onnx_bev._opdef import Array

_SAMPLES = 32
"""About how many of a node's points decide along which axis it is split."""
_sort_key = helper(sort_key)


def leaf_count(points: int, leaf_size: int) -> int:
    """The least power of two that leaves at most `leaf_size` points in each leaf."""
    return 1 << (max(points - 1, 0) // leaf_size).bit_length()


@helper
def span(points: int, part: int, parts: int) -> tuple[int, int]:
    """The stretch of the order that a node owns, if it is number `part` of a level's `parts`."""
    return points * part // parts, points * (part + 1) // parts


@helper
def _widest_axis(points: Array, order: Array, low: int, high: int) -> int:
    widest, chosen = -1.0, 0
    for axis in range(len(points)):
        least, greatest = np.inf, -np.inf
        for i in range(low, high, (high - low) // _SAMPLES | 1):
            value = np.float64(points[axis, order[i] & INDEX_BITS])
            least = min(least, value)
            greatest = max(greatest, value)
        if greatest - least > widest:
            widest, chosen = greatest - least, axis
    return chosen


@helper
def _partition(keys: Array, low: int, high: int, chosen: int) -> int:
    """Move the keys below `keys[chosen]` in front of it, and return its new place."""
    pivot = keys[chosen]
    keys[chosen] = keys[high - 1]
    edge = low
    # Half of the comparisons go each way, so a branch would be mispredicted. Swapping every key to
    # the edge is harmless, and the comparison only decides whether the edge moves past it.
    for i in range(np.uint64(low), np.uint64(high - 1)):
        key = keys[i]
        keys[i] = keys[np.uint64(edge)]
        keys[np.uint64(edge)] = key
        edge += key < pivot
    keys[high - 1] = keys[edge]
    keys[edge] = pivot
    return edge


@helper
def _split_at(keys: Array, low: int, high: int, middle: int, seed: int) -> int:
    """Quickselect: put the least of the distinct keys before `middle`. Returns the next seed."""
    while high - low > 1:
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF  # a linear congruential generator
        edge = _partition(keys, low, high, low + (seed >> 4) % (high - low))
        if edge == middle:
            break
        if edge < middle:
            low = edge + 1
        else:
            high = edge
    return seed


@kernel
def kd_order(points: Array, leaves: int, order: Array) -> None:
    """Fill the int64 `order` with the columns of finite float32 `points` `[axes, N]`, by leaf."""
    count = len(order)
    bits = points.view(np.int32)
    for i in range(count):
        order[i] = i
    nodes, seed = 1, 1
    while nodes < leaves:
        for node in range(nodes):
            low, high = span(count, node, nodes)
            axis = _widest_axis(points, order, low, high)
            for j in range(np.uint64(low), np.uint64(high)):
                column = order[j] & INDEX_BITS
                order[j] = _sort_key(np.int64(bits[axis, column]), column)
            _, middle = span(count, 2 * node, 2 * nodes)
            seed = _split_at(order, low, high, middle, seed)
        nodes *= 2
    for i in range(count):
        order[i] &= INDEX_BITS
