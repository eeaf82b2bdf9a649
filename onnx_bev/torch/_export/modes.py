"""What the modes share that stand between a model and PyTorch's functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

Rewrites = Mapping[Any, Callable[..., Any]]
"""For each of PyTorch's functions, one that means the same."""


def spellings(names: str) -> list[Callable[..., Any]]:
    """For "abs sum": `torch.abs`, `Tensor.abs`, `torch.sum` and `Tensor.sum`, where they exist."""
    found = (getattr(owner, name, None) for name in names.split() for owner in (torch, Tensor))
    return [function for function in found if function is not None]


def tensors_in(item: Any) -> Iterator[Tensor]:
    """The tensors among a call's arguments or results. While tracing, a size is one too."""
    if isinstance(item, Tensor):
        yield item
    elif isinstance(item, slice):
        yield from tensors_in((item.start, item.stop, item.step))
    elif isinstance(item, list | tuple | dict):
        for part in item.values() if isinstance(item, dict) else item:
            yield from tensors_in(part)


def with_tensors(change: Callable[[Tensor], Tensor], item: Any) -> Any:
    """`item` with each tensor changed, also those in plain lists, tuples and dicts."""
    if isinstance(item, Tensor):
        return change(item)
    if type(item) in (list, tuple):
        return type(item)(with_tensors(change, part) for part in item)
    if type(item) is dict:
        return {key: with_tensors(change, part) for key, part in item.items()}
    return item


def share_memory(first: Tensor, second: Tensor) -> bool:
    if first.is_sparse or second.is_sparse:
        return first is second
    address = first.untyped_storage().data_ptr()  # 0 if it is empty
    return first is second or 0 != address == second.untyped_storage().data_ptr()


class Call(NamedTuple):
    """A call of one of PyTorch's functions, or of a tensor's method or property."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @property
    def name(self) -> str:
        name = getattr(self.function, "__name__", "")
        if name == "__get__":  # a property, such as `shape`
            return getattr(self.function.__self__, "__name__", "")  # type: ignore[attr-defined]
        return name

    @property
    def tensors(self) -> list[Tensor]:
        return list(tensors_in((self.args, self.kwargs)))

    @property
    def written(self) -> Tensor | None:
        """The tensor that the call changes in place, if any."""
        name = self.name
        is_augmented = name.startswith("__i") and hasattr(Tensor, f"__{name[3:]}")  # __iadd__
        is_in_place = name.endswith("_") and not name.endswith("__")
        writes = is_augmented or is_in_place or name == "__setitem__" or self.kwargs.get("inplace")
        return self.args[0] if writes and self.args and isinstance(self.args[0], Tensor) else None

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def on(self, first: Tensor) -> Call:
        """The same call with another first argument."""
        return self._replace(args=(first, *self.args[1:]))

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> Call:
        return Call(self.function, *with_tensors(change, (tuple(self.args), dict(self.kwargs))))


class Mode(TorchFunctionMode):
    """Inside `with mode:`, this thread's calls go to `handle`. Its own go to the modes outside."""

    def handle(self, call: Call) -> Any:
        raise NotImplementedError

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        return self.handle(Call(func, args, kwargs or {}))
