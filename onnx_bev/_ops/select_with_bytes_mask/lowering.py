"""Elementwise operators."""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._tracing import Term, Trace


def _as_matrix(g: Trace, source: Term) -> Term:
    return g.Flatten(source.new_axis(0), axis=-1)


def check(checks: RunChecks) -> None:
    g = checks.g
    zero, other = (_as_matrix(g, checks.inputs[name]) for name in ("src0", "src1"))
    has_scalar = g.Size(zero).equals(1) | g.Size(other).equals(1)
    checks.require(has_scalar, "one of the inputs 'src0' and 'src1' must be a scalar")
    rows, columns = (zero.size(axis) * other.size(axis) for axis in (0, 1))
    fits = rows.equals(checks.sizes["R"]) & (columns <= checks.sizes["columns"])
    checks.require(fits, "input 'mask' must have the rows of the result, and at least its columns")


def build(g: Trace, src0: Term, src1: Term, mask: Term) -> list[Term]:
    # Flattened to matrices, the scalar is [1, 1], so the product of the two widths is C.
    zero, other = _as_matrix(g, src0), _as_matrix(g, src1)
    columns = zero.size(1) * other.size(1)
    return [g.Where(mask.cut(0, columns, axis=1).equals(np.int32(0)), zero, other)]
