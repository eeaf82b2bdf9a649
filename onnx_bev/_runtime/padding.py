"""Leaving out an output's padding where the model only slices it off: it can be nine tenths of the copying."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from onnx_bev._opdef import Array
from onnx_bev._passes.constants import Constants
from onnx_bev._passes.inference import dtype_of
from onnx_bev._passes.sites import Site

Runner = Callable[[Sequence[Array]], Sequence[Any]]

_KEEP_ONE_NUMBER = ("Cast", "Gather", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def _is_copy(value: ir.Value | None, count: ir.Value) -> bool:
    """Whether `value` is the one number in `count`, as exporters pass it around."""
    for _ in range(16):
        node = value and value.producer()
        if value is count or not value or not node:
            break
        if (
            node.domain
            or node.op_type not in _KEEP_ONE_NUMBER
            or dtype_of(value) not in ("int32", "int64")
        ):
            break
        value = node.inputs[0]
    return value is count


def _only_sliced(value: ir.Value, count: ir.Value, constants: Constants) -> bool:
    def takes_used_rows(node: ir.Node, slot: int) -> bool:
        if (node.domain, node.op_type, slot) != ("", "Slice", 0) or len(node.inputs) < 3:
            return False
        _, start, end, *rest = node.inputs
        fixed = [
            (constants.get(given), wanted)
            for given, wanted in zip((start, *rest), (0, 0, 1), strict=False)
            if given
        ]
        return _is_copy(end, count) and all(
            array is not None and array.tolist() == [wanted] for array, wanted in fixed
        )

    return not value.is_graph_output() and all(takes_used_rows(*use) for use in value.uses())


def without_padding(site: Site, run: Runner, constants: Constants) -> Runner:
    """`run`, with the outputs whose padding nothing reads cut down to their real rows."""
    names, values = [tensor.name for tensor in site.op.outputs], site.node.outputs
    counts = {
        slot: names.index(tensor.used_rows)
        for slot, tensor in enumerate(site.op.outputs)
        if tensor.used_rows
    }
    counts = {
        slot: count
        for slot, count in counts.items()
        if _only_sliced(values[slot], values[count], constants)
    }
    if not counts:
        return run
    for slot in counts:
        values[slot].shape = None

    def trimmed(arrays: Sequence[Array]) -> list[Any]:
        results = list(run(arrays))
        for slot, count in counts.items():
            results[slot] = results[slot][: results[count][0]]
        return results

    return trimmed
