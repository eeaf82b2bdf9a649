"""What the lowerings share that search for neighbours a chunk of centres at a time."""

from __future__ import annotations

import numpy as np

from onnx_bev._tracing import Term, Trace


def empty_row(g: Trace, columns: int) -> Term:
    """int32 `[-1, 0, 0, ...]`."""
    return -g.Range(0, columns, 1).equals(0).to(np.int32)
