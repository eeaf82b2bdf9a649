"""Elementwise operators."""

from __future__ import annotations

import numpy as np

from onnx_bev._tracing import Term, Trace


def build(g: Trace, src0: Term, src1: Term, mask: Term) -> list[Term]:
    # Flattened to matrices, the scalar is [1, 1], so the product of the two widths is C.
    zero, other = (g.Flatten(source.new_axis(0), axis=-1) for source in (src0, src1))
    columns = zero.size(1) * other.size(1)
    return [g.Where(mask.cut(0, columns, axis=1).equals(np.int32(0)), zero, other)]
