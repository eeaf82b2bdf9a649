"""Making upstream's functions trace rightly, without copying them.

Most of them fail in one of two ways. They count in Python, as in `min(limit, len(boxes))`, which
keeps the example's answer. Or they skip their work "if there are no boxes", where the other branch
would do as well. So the projects' modules get a `min`, `max` and `len` that trace, and a piece says
which way a function's branches must go. A fork's own changes to that function still count.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from onnx_bev.torch._exporting.modes import Call, Mode

Function = Callable[..., Any]
Piece = Callable[[Function], Function]
"""Given upstream's function, it returns the one to call while exporting."""
NO_LIMIT = sys.maxsize


def _is_count(value: Any) -> bool:
    """While tracing, a size is a tensor of one integer."""
    return isinstance(value, Tensor) and value.dim() == 0 and value.dtype == torch.int64


def _extreme(builtin: Function, of_tensors: Function) -> Function:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        items = args[0] if len(args) == 1 else args
        if kwargs or not isinstance(items, list | tuple) or not any(map(_is_count, items)):
            return builtin(*args, **kwargs)
        return functools.reduce(of_tensors, map(torch.as_tensor, items))

    return extreme


def _len(item: Any) -> Any:
    return item.shape[0] if isinstance(item, Tensor) else builtins.len(item)


_THAT_TRACE = {
    "len": _len,
    "min": _extreme(min, torch.minimum),
    "max": _extreme(max, torch.maximum),
}


class _Answering(Mode):
    """Gives `answer`'s result for a call, unless that is None."""

    def __init__(self, answer: Callable[[Call], Any]) -> None:
        super().__init__()
        self._answer = answer

    def handle(self, call: Call) -> Any:
        answer = self._answer(call)
        return call.run() if answer is None else answer


def answering(answer: Callable[[Call], Any]) -> Piece:
    """A piece that runs upstream's function, and answers some of its calls of PyTorch."""

    def piece(function: Function) -> Function:
        def replaced(*args: Any, **kwargs: Any) -> Any:
            with _Answering(answer):
                return function(*args, **kwargs)

        return replaced

    return piece


def _comparison_of_a_count(call: Call) -> tuple[str, Any]:
    """Such as ("gt", 0) for `count > 0`."""
    is_comparison = len(call.args) == 2 and _is_count(call.args[0]) and type(call.args[1]) is int
    return (call.name.strip("_"), call.args[1]) if is_comparison else ("", None)


def _as_with_many_rows(call: Call) -> Any:
    if call.name == "any" and len(call.args) == 1 and not call.kwargs:
        return True
    if call.name == "squeeze" and not call.kwargs:
        return _squeezed_but_for_the_rows(*call.args)
    answers = {("gt", 0): True, ("ne", 0): True, ("eq", 0): False, ("gt", NO_LIMIT): False}
    return answers.get(_comparison_of_a_count(call))


def _squeezed_but_for_the_rows(tensor: Tensor, axis: int | None = None) -> Tensor | None:
    if tensor.dim() == 1:
        return tensor
    if axis is not None:
        return None
    for later in reversed(range(1, tensor.dim())):
        tensor = tensor.squeeze(later)
    return tensor


for_any_number_of_rows = answering(_as_with_many_rows)
"""Takes the branch for "there are some", and keeps `squeeze` from dropping a single row's axis."""


def _squeezed_for_certain(call: Call) -> Tensor | None:
    """The exporter makes `squeeze(axis)` an If, whose result has no known rank."""
    axes = [*call.args[1:], *call.kwargs.values()]
    if call.name != "squeeze" or len(axes) != 1 or type(axes[0]) is not int:
        return None
    tensor, sizes = call.args[0], list(call.args[0].shape)
    if not sizes or sizes.pop(axes[0]) != 1:
        return tensor
    return tensor.reshape(sizes)


def never(comparison: str) -> Piece:
    """A piece for which a count is never "gt", or never "lt", a limit."""
    return answering(lambda call: False if _comparison_of_a_count(call)[0] == comparison else None)


def always(comparison: str) -> Piece:
    return answering(lambda call: _comparison_of_a_count(call)[0] == comparison or None)


keeping_counts = answering(lambda call: call.args[0] if call.name == "item" else None)
"""A count that `item` has made a Python number would be a constant of the file."""


def without_checkpoint(checkpoint: Function) -> Function:
    """PyTorch's `checkpoint` saves memory in training, and does not trace."""
    return lambda function, *args, use_reentrant=None, **kwargs: function(*args, **kwargs)


def picking_in_a_circle(sample: Function) -> Function:
    """Furthest point sampling that starts again once the points run out, as PV-RCNN's does."""

    def replaced(xyz: Tensor, count: int) -> Tensor:
        return sample(xyz, count)[:, torch.arange(count) % xyz.shape[1]]

    return replaced


def _places(name: str, modules: Iterable[ModuleType]) -> list[tuple[Any, str]]:
    """Where `module:function` or `module:Class.method` is bound. Nowhere, if a fork lacks it."""
    module_name, _, path = name.partition(":")
    class_name, _, attribute = path.rpartition(".")
    owner: Any = sys.modules.get(module_name)
    owner = getattr(owner, class_name, None) if class_name else owner
    function = getattr(owner, attribute, None)
    if function is None:
        return []
    if class_name or getattr(function, "__module__", None) != module_name:
        return [(owner, attribute)]
    # Other modules import it by name.
    return [(module, attribute) for module in modules if vars(module).get(attribute) is function]


@contextlib.contextmanager
def replaced(pieces: Mapping[str, Piece], modules: Iterable[ModuleType]) -> Iterator[None]:
    """Put the pieces in force, and give `modules` the builtins that trace."""
    modules = list(modules)
    with contextlib.ExitStack() as stack:
        for name, piece in pieces.items():
            for owner, attribute in _places(name, modules):
                function = piece(getattr(owner, attribute))
                stack.enter_context(mock.patch.object(owner, attribute, function))
        for module in modules:
            for name in _THAT_TRACE.keys() - vars(module).keys():
                stack.enter_context(mock.patch.object(module, name, _THAT_TRACE[name], create=True))
        with _Answering(_squeezed_for_certain):
            yield
