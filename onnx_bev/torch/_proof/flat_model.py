"""A model and its examples, seen as flat lists of tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from onnx_bev._errors import InputError
from onnx_bev._private_names import private
from onnx_bev.torch._proof import non_tensors


def _pytree() -> Any:
    return private("torch.utils._pytree", "onnx_bev.torch.export")


def tensors_of(item: Any) -> list[Tensor]:
    return [leaf for leaf in _pytree().tree_leaves(item) if isinstance(leaf, Tensor)]


def _named_leaves(root: str, item: Any) -> Iterator[tuple[str, Any]]:
    """What lists, tuples and dicts hold, with names such as `root_key_0`."""
    for path, leaf in _pytree().tree_leaves_with_path(item):
        keys = [str(getattr(step, "key", getattr(step, "idx", step))) for step in path]
        yield "_".join([root, *keys]).replace(".", ""), leaf


def _named_arguments(model: Callable[..., Any], example: Sequence[Any]) -> list[tuple[str, Any]]:
    """The leaves of an example, named after `forward`'s parameters and the keys of any dicts."""
    parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
    named = [item.name for item in parameters if item.kind is not item.VAR_POSITIONAL]
    roots = [*named, *(f"input{position}" for position in range(len(named), len(example)))]
    return [
        pair
        for root, item in zip(roots, example, strict=False)
        for pair in _named_leaves(root, item)
    ]


class FlatModel(nn.Module):
    """Takes the tensors in a model's arguments, and returns the tensors in its result.

    Both exporters then see the same inputs and outputs, whatever lists and dicts hold them.
    """

    def __init__(self, model: Callable[..., Any], example: Sequence[Any]) -> None:
        super().__init__()
        self.model = model
        leaves, self._structure = _pytree().tree_flatten(tuple(example))
        self._is_input = [isinstance(leaf, Tensor) for leaf in leaves]
        self._others = [leaf for leaf in leaves if not isinstance(leaf, Tensor)]
        arguments = _named_arguments(model, example)
        self.input_names = [name for name, leaf in arguments if isinstance(leaf, Tensor)]
        self.fixed_arguments = [
            f"{name!r} ({type(leaf).__name__})"
            for name, leaf in arguments
            if not isinstance(leaf, Tensor) and non_tensors.holds_arrays(leaf)
        ]
        """The arguments that look like data, but become constants."""

    def whole_result(self, inputs: Sequence[Tensor]) -> Any:
        tensors, others = iter(inputs), iter(self._others)
        leaves = [next(tensors if is_input else others) for is_input in self._is_input]
        return self.model(*_pytree().tree_unflatten(leaves, self._structure))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensors_of(self.whole_result(inputs)))


def dropped_results(result: Any) -> list[str]:
    """The parts of a model's result that look like data, but become no output."""
    return [
        f"{name!r} ({type(leaf).__name__})"
        for name, leaf in _named_leaves("result", result)
        if not isinstance(leaf, Tensor) and non_tensors.is_a_result(leaf)
    ]


def flat_examples(model: Callable[..., Any], examples: Sequence[Any]) -> list[list[Tensor]]:
    """Each example's tensors. The examples may differ only in those tensors' sizes and values."""
    is_listed = isinstance(examples, list | tuple) and len(examples) > 0
    if not is_listed or not all(isinstance(example, tuple | list) for example in examples):
        raise InputError(
            "export: 'examples' must be a list of argument tuples, such as [(x,), (y,)]"
        )
    for number, example in enumerate(examples):
        _refuse_other_arguments(model, number, example, examples[0])
    return [tensors_of(tuple(example)) for example in examples]


def _refuse_other_arguments(
    model: Callable[..., Any], number: int, example: Sequence[Any], first: Sequence[Any]
) -> None:
    def outline(arguments: Sequence[Any]) -> str:
        def describe(leaf: Any) -> str:
            is_tensor = isinstance(leaf, Tensor)
            return f"{leaf.dtype} of rank {leaf.dim()}" if is_tensor else type(leaf).__name__

        return repr(_pytree().tree_map(describe, tuple(arguments)))

    if outline(example) != outline(first):
        raise InputError(
            f"export: example {number} is {outline(example):.300}, "
            f"but example 0 is {outline(first):.300}"
        )
    pairs = zip(_named_arguments(model, example), _named_arguments(model, first), strict=True)
    for (name, leaf), (_, first_leaf) in pairs:
        if not isinstance(leaf, Tensor) and not non_tensors.is_same(leaf, first_leaf):
            raise InputError(
                f"export: argument {name!r} differs between examples 0 and {number}, but it is a "
                f"{type(leaf).__name__}, and only a tensor can be an input of the file. Pass "
                "tensors, alone or in lists and dicts, and build the rest inside `forward`"
            )


def dynamic_axes(examples: Sequence[Sequence[Tensor]]) -> list[list[int]]:
    """For each input, the axes whose sizes differ between the examples."""
    return [
        [axis for axis in range(tensors[0].dim()) if len({x.shape[axis] for x in tensors}) > 1]
        for tensors in zip(*examples, strict=True)
    ]


def example_to_trace(examples: Sequence[Sequence[Tensor]]) -> int:
    """The first whose dynamic sizes all exceed 1, as PyTorch builds in a size of 0 or 1."""
    axes = dynamic_axes(examples)
    for number, example in enumerate(examples):
        pairs = zip(example, axes, strict=True)
        if all(tensor.shape[axis] > 1 for tensor, dynamic in pairs for axis in dynamic):
            return number
    return 0


def fresh(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Copies, since a model may change its inputs in place."""
    return tuple(tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in tensors)
