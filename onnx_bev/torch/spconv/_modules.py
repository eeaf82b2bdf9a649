"""Containers of sparse layers."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from torch import nn

from onnx_bev.torch.spconv._tensor import SparseConvTensor


class SparseModule(nn.Module):
    """The base class of modules that take a whole SparseConvTensor, and not just its features.

    Args:
        name: A name, which has no effect.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


def is_spconv_module(module: nn.Module) -> bool:
    """Whether a module takes a whole SparseConvTensor."""
    return isinstance(module, SparseModule)


class SparseSequential(SparseModule):
    """Runs modules in order. One that is not a SparseModule, such as a ReLU, gets the features.

    Args:
        *args: The modules, or one OrderedDict of them.
        **kwargs: More modules, by name.
    """

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in (*(args[0].items() if is_named else enumerate(args)), *kwargs.items()):
            self.add(module, str(name))

    def add(self, module: nn.Module, name: str | None = None) -> None:
        """Append a module.

        Args:
            module: The module.
            name: Its name; by default, its position.

        Raises:
            KeyError: The name is taken.
        """
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise KeyError(f"SparseSequential already has a module {name!r}")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, position: int) -> Any:
        return list(self)[position]

    def forward(self, input: Any) -> Any:
        for module in self:
            if isinstance(input, SparseConvTensor) and not is_spconv_module(module):
                input = input.replace_feature(module(input.features))
            else:
                input = module(input)
        return input
