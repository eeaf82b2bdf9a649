"""Keeping writes through views, which the tracing exporter loses.

After `part = rows[:, :2]` and `part[:, 0] = 5`, PyTorch has changed `rows`, since the two share
their memory. But to the exporter they are two values. So here a write to a view is made to a copy,
which is then written into the tensor that owns the memory, its root. And a view that is read after
its root has changed is taken from the root anew.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from onnx_bev.torch._export.assignments import element_numbers, scatter_into
from onnx_bev.torch._export.modes import Call, Mode, share_memory

_CHANGE_NO_VALUES = {"detach_", "requires_grad_", "squeeze_", "t_", "transpose_", "unsqueeze_"}


class _View(NamedTuple):
    root: Tensor
    take: Callable[[Tensor], Tensor]
    """Takes this view of the root, or of another tensor of its shape."""
    writes_seen: int


class Views(Mode):
    def __init__(self) -> None:
        super().__init__()
        self._views: Any = WeakIdKeyDictionary()
        self._writes: Any = WeakIdKeyDictionary()
        """How often each root has been written."""

    def handle(self, call: Call) -> Any:
        target = call.written
        call = call.with_tensors(self.up_to_date)
        if target is None:
            result = call.run()
            self._note_views(call, result)
            return result
        if call.name in _CHANGE_NO_VALUES:
            self._views.pop(call.args[0], None)
            return call.run()
        if target not in self._views:
            self._count_write(target)
            return call.run()
        copy = call.args[0].clone()
        result = call.on(copy).run()
        self._write_back(self._views[target], copy)
        return None if result is None else target

    def up_to_date(self, tensor: Tensor) -> Tensor:
        view = self._views.get(tensor)
        if view is None or view.writes_seen == self._writes.get(view.root, 0):
            return tensor
        fresh = view.take(view.root)
        self._views[fresh] = view._replace(writes_seen=self._writes[view.root])
        return fresh

    def _count_write(self, root: Tensor) -> None:
        self._writes[root] = self._writes.get(root, 0) + 1

    def _write_back(self, view: _View, values: Tensor) -> None:
        """The same view of the elements' numbers says where in the root each value belongs."""
        scatter_into(view.root, view.take(element_numbers(view.root)), values)
        self._count_write(view.root)

    def _note_views(self, call: Call, result: Any) -> None:
        parent = call.args[0] if call.args else None
        if not isinstance(parent, Tensor):
            return
        is_several = isinstance(result, list | tuple)  # as from `split`
        for position, part in enumerate(result if is_several else [result]):
            if isinstance(part, Tensor) and part is not parent and share_memory(part, parent):
                self._views[part] = self._view_of(call, position if is_several else None)

    def _view_of(self, call: Call, position: int | None) -> _View:
        parent = call.args[0]
        root, take_parent, _ = self._views.get(parent) or (parent, lambda tensor: tensor, 0)
        if call.function is Tensor.view:  # the elements' numbers may lie otherwise in memory
            call = call._replace(function=Tensor.reshape)

        def take(tensor: Tensor) -> Tensor:
            result = call.on(take_parent(tensor)).run()
            return result if position is None else result[position]

        return _View(root, take, self._writes.get(root, 0))
