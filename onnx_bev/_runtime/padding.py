"""Leaving out an output's padding where the model only slices it off.

onnxruntime-extensions copies every output, and padding can be nine tenths of one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnx_bev._opdef import Array
from onnx_bev._passes.graph.values import dtype_of, set_shape, shape_of
from onnx_bev._passes.resolving.sites import Site
from onnx_bev._passes.standard.constants import Constants
from onnx_bev._runtime.bridge import Runner

_KEEP_ONE_NUMBER = ("Cast", "Gather", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def _is_copy(value: ir.Value | None, count: ir.Value) -> bool:
    """Whether `value` is the one number in `count`, as exporters pass it around."""
    while value is not None and value is not count:
        node = value.producer()
        if node is None or node.domain or node.op_type not in _KEEP_ONE_NUMBER:
            return False
        if dtype_of(value) not in ("int32", "int64") or not node.inputs:
            return False
        value = node.inputs[0]
    return value is count


def _takes_used_rows(node: ir.Node, slot: int, count: ir.Value, constants: Constants) -> bool:
    """Whether a use is `Slice(value, starts=0, ends=count, axes=0, steps=1)`."""
    if (node.domain, node.op_type, slot) != ("", "Slice", 0) or len(node.inputs) < 3:
        return False
    _, starts, ends, axes, steps = (*node.inputs, None, None)[:5]

    def is_omitted_or(value: ir.Value | None, number: int) -> bool:
        array = constants.get(value)
        return value is None or (array is not None and array.tolist() == [number])

    from_the_start = is_omitted_or(starts, 0) and is_omitted_or(axes, 0)
    return from_the_start and is_omitted_or(steps, 1) and _is_copy(ends, count)


def trimmable(site: Site, constants: Constants) -> dict[int, int]:
    """The outputs whose padding nothing reads, each with the output that counts its real rows."""
    names = [spec.name for spec in site.op.outputs]
    found = {}
    for slot, (spec, value) in enumerate(zip(site.op.outputs, site.node.outputs, strict=True)):
        if not spec.used_rows or value.is_graph_output():
            continue
        count_slot = names.index(spec.used_rows)
        count = site.node.outputs[count_slot]
        if all(_takes_used_rows(node, at, count, constants) for node, at in value.uses()):
            found[slot] = count_slot
    return found


def without_padding(site: Site, run: Runner, count_slots: dict[int, int]) -> Runner:
    """`run`, with the `trimmable` outputs cut down to their real rows."""
    if not count_slots:
        return run
    for slot in count_slots:
        value = site.node.outputs[slot]
        shape = shape_of(value)
        set_shape(value, shape and (None, *shape[1:]))

    def trimmed(arrays: Sequence[Array]) -> list[Any]:
        results = list(run(arrays))
        for slot, count_slot in count_slots.items():
            results[slot] = results[slot][: results[count_slot][0]]
        return results

    return trimmed
