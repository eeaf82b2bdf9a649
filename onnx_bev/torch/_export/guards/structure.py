"""Answers that Python gets from a result's form: how many parts it has, or how many axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from onnx_bev.torch._export import source_lines
from onnx_bev.torch._export.modes import Call, Mode

_GIVE_PARTS = {"chunk": "chunks", "split": "split_size", "unbind": None}
"""Each with the name of its argument before `dim`."""
_GIVE_THE_RANK = {"dim", "ndim", "ndimension"}


class Structure(Mode):
    """Guards the length of `x.split(50)` or of a loop over x, and the rank of `x.squeeze()`.

    Args:
        assume: Guards a condition, given with the answer that it stands for.
        as_tensor: Makes a tensor of a size that is not a plain int.
    """

    def __init__(
        self, assume: Callable[[Tensor, Any], object], as_tensor: Callable[[Any], Tensor]
    ) -> None:
        super().__init__()
        self._assume, self._as_tensor = assume, as_tensor
        self._squeezed_from: Any = WeakIdKeyDictionary()

    def handle(self, call: Call) -> Any:
        if call.name in _GIVE_PARTS:
            return self._guard_the_parts(call)
        result = call.run()
        if call.name == "squeeze" and len(call.args) == 1 and not call.kwargs:
            self._squeezed_from[result] = call.args[0]
        elif call.name in _GIVE_THE_RANK and call.args[0] in self._squeezed_from:
            self._guard_the_rank(self._squeezed_from[call.args[0]], result)
        return result

    def _guard_the_parts(self, call: Call) -> Any:
        names = filter(None, ["tensor", _GIVE_PARTS[call.name], "dim"])
        arguments = {**dict(zip(names, call.args, strict=False)), **call.kwargs}
        amount = arguments.get(_GIVE_PARTS[call.name] or "", 1)
        size = call.tensors[0].shape[arguments.get("dim", 0)]
        if type(size) is int or isinstance(amount, list | tuple):
            return call.run()
        size = self._as_tensor(size)  # before the call, from which an exporter learns its range
        parts = call.run()
        step = (size - 1) // amount + 1 if call.name == "chunk" else amount
        count = len(parts)
        self._assume((size > step * (count - 1)) & (size <= step * count), f"{count} parts")
        return parts

    def _guard_the_rank(self, unsqueezed: Tensor, rank: int) -> None:
        """ONNX's Squeeze follows the sizes too, so only code that asks for the rank needs this."""
        frames = source_lines.model_frames()
        sizes = list(unsqueezed.shape)
        if frames and source_lines.is_users(frames[0]) and any(type(n) is not int for n in sizes):
            kept = [(self._as_tensor(size) != 1).long() for size in sizes]
            self._assume(sum(kept[1:], kept[0]) == rank, f"{rank} axes")
