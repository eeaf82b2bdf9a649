"""Guards under the default exporter, where a size is a symbol. It refuses to read a value."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from onnx_bev.torch._export import source_lines
from onnx_bev.torch._export.guards.recording import Guards
from onnx_bev.torch._export.guards.structure import Structure


@contextlib.contextmanager
def while_capturing(guards: Guards) -> Iterator[None]:
    """The exporter takes `if size > 50` as a promise about the inputs, which the file forgets."""
    thread = threading.get_ident()

    def guarded(read: Callable[[Any], Any], dtype: torch.dtype) -> Callable[[Any], Any]:
        def read_and_guard(symbol: Any) -> Any:
            frames = source_lines.model_frames() if threading.get_ident() == thread else []
            # PyTorch asks such questions to pick among forms that mean the same in ONNX.
            if not frames or source_lines.module_of(frames[0]).startswith("torch."):
                return read(symbol)
            if dtype == torch.bool and _is_settled(symbol):
                return read(symbol)
            as_tensor = torch.scalar_tensor(symbol, dtype=dtype)
            answer = read(symbol)
            guards.assume(as_tensor == answer, answer, frames)
            return answer

        return read_and_guard

    reads = [
        (torch.SymBool, "__bool__", torch.bool),
        (torch.SymInt, "__int__", torch.int64),
        (torch.SymInt, "__index__", torch.int64),
        (torch.SymFloat, "__float__", torch.float64),
    ]

    def assume(holds: Tensor, answer: Any) -> None:
        guards.assume(holds, answer, source_lines.model_frames())

    with contextlib.ExitStack() as stack:
        stack.enter_context(Structure(assume, _size_as_tensor))
        for owner, name, dtype in reads:
            stack.enter_context(
                mock.patch.object(owner, name, guarded(getattr(owner, name), dtype))
            )
        yield


def _is_settled(condition: Any) -> bool:
    return statically_known_true(condition) or statically_known_true(torch.sym_not(condition))


def _size_as_tensor(size: Any) -> Tensor:
    return torch.scalar_tensor(size, dtype=torch.int64)
