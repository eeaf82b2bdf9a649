from __future__ import annotations

import numpy as np

from onnx_bev import tiling
from onnx_bev._opdef.npu import NpuNode


def describe(node: NpuNode) -> str:
    rows, columns, mask_columns = node.size("R"), node.size("C"), node.size("columns")
    item, mask_item = (np.dtype(node.dtype(name)).itemsize for name in ("src0", "mask"))
    if columns * item % 32:
        node.problems.append(
            f"a source row is {columns * item} bytes, but the NPU needs a multiple of 32"
        )
    if mask_columns * mask_item % 32 or mask_columns % 16:
        node.problems.append(
            f"a mask row is {mask_columns} elements in {mask_columns * mask_item} bytes, "
            "but the NPU needs multiples of 16 elements and 32 bytes"
        )
    # Other nodes may read the mask, so it is not given up for reuse.
    least, greatest = tiling.select_tmp_size(
        (rows, columns), (), (rows, mask_columns), mask_item, reuse_mask=False
    )
    if least > node.ub_bytes:
        node.problems.append(
            f"it needs {least} bytes of scratch, but the buffer has {node.ub_bytes}"
        )
    return f"one core; scratch {least} to {greatest} bytes"
