"""The guards of one export, as the model comes to them."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev.torch._export import source_lines
from onnx_bev.torch._export.source_lines import Line, Role


class Guard(NamedTuple):
    message: str
    """What a run says when the guard fails."""
    line: Line | None
    """Where an answer was assumed. None for a check that the model makes itself."""


class CannotGuard(Exception):
    """Values have left PyTorch, so what became of them is not in the trace."""


class WithheldArray:
    """What `tensor.numpy()` gives in a trace. Code often makes an array for a branch that it never
    takes, so only a use of it is refused."""

    def __init__(self, refusal: CannotGuard) -> None:
        self.refusal = refusal

    def __getattribute__(self, name: str) -> NoReturn:
        """NumPy asks for `__array__`, and `isinstance` for `__class__`."""
        raise object.__getattribute__(self, "refusal")

    def _refuse(self, *args: Any) -> NoReturn:
        raise object.__getattribute__(self, "refusal")

    # Any object has these. The operators that it lacks raise a TypeError with this class's name.
    __bool__ = __eq__ = __ne__ = _refuse

    def __repr__(self) -> str:
        return "<an array that is withheld while the model is exported>"


class Guards:
    """The guards of one export, in the order in which the model came to them."""

    def __init__(self) -> None:
        self.guards: list[Guard] = []
        self.conditions: list[Tensor] = []

    @contextlib.contextmanager
    def taking_requirements(self) -> Iterator[None]:
        """Inside it, `require` adds a guard."""
        token = _recording.set(self)
        try:
            yield
        finally:
            _recording.reset(token)

    def add(self, holds: Tensor, guard: Guard) -> None:
        self.guards.append(guard)
        self.conditions.append(holds.reshape(()))

    def assume(self, holds: Tensor, answer: Any, frames: list[FrameType]) -> None:
        """Guard the `answer` that the running line got, unless no result can depend on it."""
        line = source_lines.users_line(frames)
        roles = [source_lines.role_of(frame) for frame in frames]
        if set(roles) == {Role.COMPUTES}:
            message = (
                f"{line} gets another answer than it did when the model was exported "
                f"({answer!s:.60}), and the file can only follow that one"
            )
            self.add(holds, Guard(message, line))
        elif isinstance(answer, bool) and roles[0] is Role.ASSERTS:
            self.add(holds, Guard(f"the model's own check fails at {line}", None))


_recording: contextvars.ContextVar[Guards] = contextvars.ContextVar("recording")


def require(holds: Tensor, message: str) -> None:
    """Raise an InputError unless a bool is true: at once, or on each run of the file."""
    guards = _recording.get(None)
    if guards is not None:
        guards.add(holds, Guard(message, None))
    elif not holds:
        raise InputError(message)
