"""A model and its examples, seen as flat lists of tensors."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from onnx_bev._errors import InputError
from onnx_bev._private_names import private


def _pytree() -> Any:
    return private("torch.utils._pytree", "onnx_bev.torch.export")


def _tensors(leaves: Sequence[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


class FlatModel(nn.Module):
    """Takes the tensors in a model's arguments, and returns the tensors in its result.

    Both exporters then see the same inputs and outputs, whatever lists and dicts hold them.
    """

    def __init__(self, model: nn.Module, example: tuple[Any, ...]) -> None:
        super().__init__()
        self.model = model
        leaves, self._structure = _pytree().tree_flatten(example)
        self._is_input = [isinstance(leaf, Tensor) for leaf in leaves]
        self._others = [leaf for leaf in leaves if not isinstance(leaf, Tensor)]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        tensors, others = iter(inputs), iter(self._others)
        leaves = [next(tensors if is_input else others) for is_input in self._is_input]
        result = self.model(*_pytree().tree_unflatten(leaves, self._structure))
        return tuple(_tensors(_pytree().tree_leaves(result)))


def flat_examples(examples: Sequence[tuple[Any, ...]]) -> list[list[Tensor]]:
    """Each example's tensors. The examples may differ only in those tensors' sizes and values."""
    is_listed = isinstance(examples, list | tuple) and len(examples) > 0
    if not is_listed or not all(isinstance(example, tuple | list) for example in examples):
        raise InputError(
            "export: 'examples' must be a list of argument tuples, such as [(x,), (y,)]"
        )

    def outline(example: tuple[Any, ...]) -> str:
        def describe(tensor: Tensor) -> str:
            return f"{tensor.dtype} of rank {tensor.dim()}"

        return repr(_pytree().tree_map_only(Tensor, describe, tuple(example)))

    for number, example in enumerate(examples):
        if outline(example) != outline(examples[0]):
            raise InputError(
                f"export: example {number} is {outline(example):.300}, "
                f"but example 0 is {outline(examples[0]):.300}"
            )
    return [_tensors(_pytree().tree_leaves(tuple(example))) for example in examples]


def input_names(model: nn.Module, example: tuple[Any, ...]) -> list[str]:
    """A name for each tensor, from `forward`'s parameters and the keys of any dicts."""
    parameters = inspect.signature(model.forward).parameters.values()
    named = [item.name for item in parameters if item.kind is not item.VAR_POSITIONAL]
    names = []
    for position, argument in enumerate(example):
        root = named[position] if position < len(named) else f"input{position}"
        for path, leaf in _pytree().tree_leaves_with_path(argument):
            keys = [str(getattr(step, "key", getattr(step, "idx", step))) for step in path]
            if isinstance(leaf, Tensor):
                names.append("_".join([root, *keys]).replace(".", ""))
    return names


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
