"""Keeping a value that lies on an edge from failing a proof, without widening the tolerance.

A point at 3.9999999 m in the file and at 4.0000001 m in PyTorch goes into another cell, and that
moves boxes by far more than rounding does. So a model marks such values with `before_rounding`.
For the proof the file gives them as further outputs. They must be as near to PyTorch's as rounding
explains. PyTorch then goes on with the file's values, so that both sides pick the same cells.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import torch
from torch import Tensor, nn

from onnx_bev._errors import Error
from onnx_bev._opdef import Array
from onnx_bev._passes.graph.editing import prune

_Handler = Callable[[str, Tensor, float], Tensor]
_handler: contextvars.ContextVar[_Handler] = contextvars.ContextVar("handler")


class TooFarApart(Error):
    """The file's values are not PyTorch's."""


def before_rounding(what: str, values: Tensor, allowance: float) -> Tensor:
    """The same values, or in a proof the file's, which may differ by up to `allowance`."""
    handler = _handler.get(None)
    return values if handler is None else handler(what, values, allowance)


@contextlib.contextmanager
def _handled_by(handler: _Handler) -> Iterator[None]:
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)


@contextlib.contextmanager
def collecting() -> Iterator[list[Tensor]]:
    """Gives a list that fills with the marked values, each as a vector."""
    marked: list[Tensor] = []

    def collect(what: str, values: Tensor, allowance: float) -> Tensor:
        marked.append(values.clone().reshape(-1))
        return values

    with _handled_by(collect):
        yield marked


class WithEdgesAsOutputs(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with collecting() as marked:
            results = self.model(*inputs)
        return *results, *marked


def drop_outputs(path: Path, count: int) -> None:
    """Take the last `count` outputs from a file that has passed its proof."""
    if count:
        model = ir.from_proto(onnx.load(path, load_external_data=False))
        prune([model.graph.outputs.pop() for _ in range(count)])
        path.write_bytes(ir.to_proto(model).SerializeToString())


def going_on_with(
    of_the_file: Sequence[Array], check: bool
) -> contextlib.AbstractContextManager[None]:
    """Inside it, a model takes the file's values in the place of its own, in their order."""
    remaining = iter(of_the_file)

    def substitute(what: str, values: Tensor, allowance: float) -> Tensor:
        theirs = next(remaining)
        if theirs.size != values.numel():
            raise TooFarApart(f"it has {theirs.size} values for {what}, expected {values.numel()}")
        if check:
            distance = np.abs(theirs - values.numpy(force=True).ravel()).max(initial=0)
            if not distance <= allowance:
                raise TooFarApart(f"{what} are off by up to {distance:.3g}")
        return torch.from_numpy(theirs.reshape(values.shape).copy())

    return _handled_by(substitute)
