"""Things of other packages that we lack. They can be imported, and raise by name when used."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from torch import nn

from onnx_bev._errors import Error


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
