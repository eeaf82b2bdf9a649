"""A Loop over chunks of sites, with Gather and MatMul. Memory grows with sites x taps.

A step gathers all taps, with zeros for -1, and multiplies once.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._tracing import Stacked, Term, Trace

_GATHERED = 2**18
"""About how many features are gathered at once, so that they stay in the cache."""


def check(checks: RunChecks) -> None:
    sizes, outputs = checks.sizes, checks.size("weight", 0)
    message = "input 'weight' must have the shape [Cout, *kernel, Cin], with K taps"
    checks.require(checks.equal(checks.size("weight", -1), sizes["Cin"]), message)
    checks.require(checks.equal(outputs, sizes.setdefault("Cout", outputs)), message)
    elements = outputs * sizes["K"] * sizes["Cin"]
    checks.require(checks.equal(checks.elements("weight"), elements), message)
    checks.indexes("neighbors", sizes["N"], "rows of 'features', or be -1", least=-1)


def build(g: Trace, features: Term, neighbors: Term, weight: Term, bias: Term | None) -> list[Term]:
    count, taps, inputs = neighbors.size(0), neighbors.size(1), features.size(1)
    channels, window = weight.size(0), taps * inputs
    rows = g.Concat(g.full([1, inputs], 0.0), features, axis=0)
    matrix = g.Transpose(g.Flatten(weight, axis=1))

    chunk = g.Max(g.Min(g.vector(_GATHERED) // (window + 1), count), [1])
    steps = count // chunk + 1
    filler = g.full([steps * chunk - count, taps], np.int32(-1))
    table = g.Concat(neighbors, filler, axis=0) + np.int32(1)

    def body(step: Term) -> list[Term]:
        part = table.cut(step * chunk, (step + 1) * chunk)
        return [g.MatMul(rows.take(part).reshape(chunk, window), matrix)]

    (chunks,) = g.loop(steps, body, stacked=[Stacked(np.float32, 2)])
    y = chunks.reshape(steps * chunk, channels).cut(0, count)
    return [y if bias is None else y + bias]
