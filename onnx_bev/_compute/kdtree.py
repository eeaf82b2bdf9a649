"""A balanced k-d tree without pointers.

Node 1 is the root and node k has children 2k and 2k + 1. With L leaves, leaf j is node L + j and owns
`order[N*j // L : N*(j+1) // L]`. Median splits keep it balanced whatever the outliers.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._compute.jit import kernel
from onnx_bev._spec import Array


def leaf_count(points: int, leaf_size: int) -> int:
    """The least power of two that leaves at most `leaf_size` points in each leaf."""
    return 1 << (max(points - 1, 0) // leaf_size).bit_length()


@kernel
def kd_order(points: Array, leaves: int, order: Array) -> None:
    """Fill the int64 array `order` with the columns of finite float32 `points` `[axes, N]`, in leaf order."""
    count, bits, seed = len(order), points.view(np.int32), 1
    for i in range(count):
        order[i] = i
    nodes = 1
    while nodes < leaves:
        for node in range(nodes):
            low, high = count * node // nodes, count * (node + 1) // nodes
            widest, axis = -1.0, 0
            for candidate in range(len(points)):  # a sample is enough to choose the axis
                least, greatest = np.inf, -np.inf
                for i in range(low, high, (high - low) // 32 | 1):
                    value = np.float64(points[candidate, order[i] & 0xFFFFFFFF])
                    least, greatest = min(least, value), max(greatest, value)
                if greatest - least > widest:
                    widest, axis = greatest - least, candidate
            for j in range(np.uint64(low), np.uint64(high)):  # distinct keys that sort like the coordinate
                column = order[j] & 0xFFFFFFFF
                key = np.int64(bits[axis, column])
                order[j] = (key ^ (key >> 31 & 0x7FFFFFFF)) << 32 | column
            middle = count * (2 * node + 1) // (2 * nodes)
            while high - low > 1:  # quickselect, with no branch on the data
                seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
                chosen = low + (seed >> 4) % (high - low)
                pivot, order[chosen] = order[chosen], order[high - 1]
                edge = low
                for j in range(np.uint64(low), np.uint64(high - 1)):
                    key, order[j] = order[j], order[np.uint64(edge)]
                    order[np.uint64(edge)] = key
                    edge += key < pivot
                order[high - 1] = order[edge]
                order[edge] = pivot
                if edge == middle:
                    break
                low, high = (edge + 1, high) if edge < middle else (low, edge)
        nodes *= 2
    for i in range(count):
        order[i] &= 0xFFFFFFFF
