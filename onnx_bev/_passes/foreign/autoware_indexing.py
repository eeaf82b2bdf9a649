"""Converters for the nodes with which Autoware's PTv3 sorts its points and pools them."""

from __future__ import annotations

import numpy as np

from onnx_bev._errors import ModelError
from onnx_bev._passes.foreign.node import Converter, Foreign
from onnx_bev._passes.graph.values import dtype_of
from onnx_bev._tracing import Term, Trace

_SCATTER_MAX_OPSET = 18
_REDUCTIONS = {
    "sum": ("add", 0.0),
    "mean": ("add", 0.0),
    "mul": ("mul", 1.0),
    "min": ("min", np.inf),
    "max": ("max", -np.inf),
}
"""ScatterElements' name for each, and the value from which it starts."""
_BAD_POINTERS = "its 'indptr' must not fall, and must stay within the rows of 'src'"


def _keys(node: Foreign, outputs: int) -> tuple[Term, str]:
    """The input as int64, which is all that the plugins take, and its own type."""
    (keys,) = node.inputs(1, outputs=outputs)
    node.require_rank(keys, "N")
    dtype = dtype_of(keys.value) or "int64"
    if dtype not in ("int32", "int64"):
        raise ModelError(f"input {keys.value.name!r} is {dtype}, expected int32 or int64")
    return keys.to(np.int64), dtype


def _argsort(node: Foreign) -> list[Term]:
    """The plugin's radix sort is stable, and so is TopK."""
    keys, _ = _keys(node, outputs=1)
    _, order = node.g.TopK(keys, keys.size(), largest=0, outputs=2)
    return [order]


def _unique(node: Foreign) -> list[Term]:
    """The last result is declared as `[1]`, but is a scalar in PyTorch and in the plugin."""
    keys, dtype = _keys(node, outputs=4)
    values, _, inverse, counts = node.g.Unique(keys, sorted=1, outputs=4)
    return [values.to(dtype), inverse, counts, counts.size().reshape()]


def _checked_pointers(node: Foreign, pointers: Term, rows: Term) -> Term:
    """A graph cannot raise. So a wrong pointer fails a Gather, whose name the runtime reports."""
    g, count = node.g, pointers.size()
    earlier = g.vector(0, pointers).cut(0, count)
    is_wrong = (pointers < earlier) | (pointers > rows)
    checked = pointers.take(g.Where(is_wrong, count, g.arange(count)))
    g.tape.nodes[-1].name = f"{node.node.name or node.node.outputs[0].name}: {_BAD_POINTERS}"
    return checked


def _reduce_segments(g: Trace, rows: Term, counts: Term, reduce: str) -> Term:
    reduction, start = _REDUCTIONS[reduce]
    places = g.Expand(g.segments(counts, rows.size()).new_axis(1), g.Shape(rows))
    blank = g.full([counts.size(), rows.size(1)], start)
    result = g.ScatterElements(blank, places, rows, reduction=reduction)
    if reduce == "mean":
        return result / g.Max(counts, 1).to(np.float32).new_axis(1)
    if reduce in ("min", "max"):
        return g.Where((counts > 0).new_axis(1), result, 0.0)
    return result


def _segment_csr(node: Foreign) -> list[Term]:
    """Row i of the result reduces `src[indptr[i] : indptr[i + 1]]`."""
    src, indptr = node.inputs(2)
    node.require_rank(src, "N", "C")
    node.require_rank(indptr, "segments + 1")
    if "int" in (dtype := dtype_of(src.value) or ""):
        raise ModelError(f"input {src.value.name!r} is {dtype}, expected floats")
    reduce = node.attribute("reduce")
    if not isinstance(reduce, str) or reduce not in _REDUCTIONS:
        raise ModelError(
            f"attribute 'reduce' is {reduce!r:.60}, expected one of {list(_REDUCTIONS)}"
        )

    pointers = _checked_pointers(node, indptr.to(np.int64), src.size())
    rows = src.to(np.float32).cut(pointers.cut(0, 1), pointers.cut(-1))
    counts = pointers.cut(1) - pointers.cut(0, -1)
    return [node.output(_reduce_segments(node.g, rows, counts, reduce), like=src)]


CONVERTERS = (
    Converter("Autoware AWML", ("autoware::Argsort",), _argsort, "TopK"),
    Converter("Autoware AWML", ("autoware::CustomUnique",), _unique, "Unique"),
    Converter(
        "Autoware AWML",
        ("autoware::SegmentCSR",),
        _segment_csr,
        "ScatterElements",
        _SCATTER_MAX_OPSET,
    ),
)
