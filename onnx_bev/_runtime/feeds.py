"""Refusing a run that lacks an input. onnxruntime would pass a Python op nothing, which aborts."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import onnxruntime

from onnx_bev._errors import InputError


def with_values(feed: Mapping[str, Any]) -> list[str]:
    """The names in a feed that have a value."""
    return [name for name, value in feed.items() if not _is_empty(value)]


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, onnxruntime.OrtValue) and not value.has_value())


def require(required: Iterable[str], given: Collection[str]) -> None:
    for name in required:
        if name not in given:
            raise InputError(f"input {name!r} is missing, or has no value")


class Binding(onnxruntime.IOBinding):
    """An IOBinding that knows which inputs are bound."""

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        super().__init__(session)
        self.input_names: set[str] = set()

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        super().bind_cpu_input(name, arr_on_cpu)
        self.input_names.update(with_values({name: arr_on_cpu}))

    def bind_input(self, name: str, *args: Any, **kwargs: Any) -> None:
        super().bind_input(name, *args, **kwargs)
        self.input_names.add(name)

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        super().bind_ortvalue_input(name, ortvalue)
        self.input_names.update(with_values({name: ortvalue}))

    def clear_binding_inputs(self) -> None:
        super().clear_binding_inputs()
        self.input_names.clear()


def bound_names(binding: onnxruntime.IOBinding) -> Collection[str] | None:
    """The bound inputs. Only recent releases list them for an IOBinding that the user made."""
    if isinstance(binding, Binding):
        return binding.input_names
    return getattr(binding, "_bound_inputs", None)
