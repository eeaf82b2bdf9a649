"""Unpacking LZF, the compression of `.pcd` files."""

from __future__ import annotations

import numpy as np

from onnx_bev._compute.jit import kernel
from onnx_bev._opdef import Array

_GREATEST_RATIO = 88
"""The longest repeat is 264 bytes, and is written in 3."""


@kernel
def _unpack(packed: Array, out: Array) -> int:
    """Return the number of bytes written, or -1 where the stream would leave either array."""
    read = written = 0
    while read < len(packed):
        # A token's first byte has a length in its top 3 bits, and a number in the other 5.
        length, number = divmod(int(packed[read]), 32)
        read += 1
        if length == 0:  # the next bytes, as they are
            source, start, length = packed, read, number + 1
            read += length
        else:  # a repeat of earlier output
            if length == 7 and read < len(packed):
                length += int(packed[read])
                read += 1
            if read == len(packed):
                return -1
            distance = 256 * number + int(packed[read]) + 1
            source, start, length = out, written - distance, length + 2
            read += 1
        if start < 0 or read > len(packed) or written + length > len(out):
            return -1
        for step in range(length):  # one by one, since a repeat may overlap what it writes
            out[written + step] = source[start + step]
        written += length
    return written


def decompress(packed: bytes, size: int) -> bytes:
    """The `size` bytes that a stream holds. Raises a ValueError if it holds anything else."""
    if size > _GREATEST_RATIO * len(packed):
        raise ValueError(f"its {len(packed)} compressed bytes cannot hold {size}")
    out = np.empty(size, np.uint8)
    if _unpack(np.frombuffer(packed, np.uint8).copy(), out) != size:
        raise ValueError("its compressed points are damaged")
    return out.tobytes()
