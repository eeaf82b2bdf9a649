"""Whether a tensor of a running trace depends on the model's inputs, by the graph so far."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor

from onnx_bev._private_names import private

_READ_ONLY_SIZES = ("aten::size", "aten::numel", "aten::zeros_like", "aten::ones_like")


def traced_value(tensor: Tensor) -> Any:
    """The tensor's value in the graph. One that the trace has not met becomes a constant."""
    return private("torch._C:_get_value_trace", "Guarding a trace")(tensor)


def _sources(value: Any, through_sizes: bool) -> Iterator[Any]:
    """The values that one is computed from, without those that lend only their type."""
    node = value.node()
    kind, inputs = node.kind(), list(node.inputs())
    if kind.startswith("aten::new_"):
        yield from inputs[1:]
    elif kind == "aten::type_as":
        yield inputs[0]
    elif through_sizes or kind not in _READ_ONLY_SIZES:
        yield from inputs


class Dependence:
    def __init__(self, inputs: Iterable[Tensor]) -> None:
        self._of_values = {traced_value(tensor).unique() for tensor in inputs}
        self._of_inputs = set(self._of_values)

    def on_inputs(self, tensor: Tensor) -> bool:
        """On their values or on their sizes."""
        return _reaches(self._of_inputs, tensor, through_sizes=True)

    def on_values(self, tensor: Tensor) -> bool:
        """Other than by way of some tensor's size."""
        return _reaches(self._of_values, tensor, through_sizes=False)

    def note_assignment(self, target: Tensor, sources: Sequence[Tensor]) -> None:
        """After `target[index] = value`, the graph still has the target's old value for it."""
        if any(map(self.on_inputs, sources)):
            self._of_inputs.add(traced_value(target).unique())
        if any(map(self.on_values, sources)):
            self._of_values.add(traced_value(target).unique())


def _reaches(goals: set[int], tensor: Tensor, through_sizes: bool) -> bool:
    start = traced_value(tensor)
    pending, seen = [start], {start.unique()}
    while pending:
        value = pending.pop()
        if value.unique() in goals:
            goals.add(start.unique())  # later searches can stop here
            return True
        for source in _sources(value, through_sizes):
            if source.unique() not in seen:
                seen.add(source.unique())
                pending.append(source)
    return False
