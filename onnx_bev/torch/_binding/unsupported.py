"""Things of other packages that we lack. They can be imported, and raise by name when used."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from torch import nn

from onnx_bev._errors import Error

_Class = TypeVar("_Class", bound=type)


class Unsupported(Error, NotImplementedError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} is not supported by onnx_bev")


def unsupported_function(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(name)

    return refuse


@functools.cache
def unsupported_class(name: str) -> type[nn.Module]:
    return type(name.rpartition(".")[2], (nn.Module,), {"__init__": unsupported_function(name)})


class UnsupportedValue:
    """Stands for a constant or another object, and raises when it is tested, read or called."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(self._name)

    __bool__ = __call__ = __getitem__ = __iter__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __getattr__(self, member: str) -> Any:
        if member.startswith("_"):
            raise AttributeError(member)
        return UnsupportedValue(f"{self._name}.{member}")


def unsupported_members(*names: str) -> Callable[[_Class], _Class]:
    """A decorator that gives a class these members, each of which raises when it is read."""

    def decorate(owner: _Class) -> _Class:
        for name in names:
            setattr(owner, name, property(unsupported_function(f"{owner.__name__}.{name}")))
        return owner

    return decorate
