"""Guards under the tracing exporter, where every size and every value is a tensor."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from onnx_bev._private_names import private
from onnx_bev.torch._export import source_lines
from onnx_bev.torch._export.guards.dependence import Dependence, traced_value
from onnx_bev.torch._export.guards.recording import CannotGuard, Guards, WithheldArray
from onnx_bev.torch._export.guards.structure import Structure
from onnx_bev.torch._export.modes import Call, Mode, tensors_in
from onnx_bev.torch._export.source_lines import Role

_UpToDate = Callable[[Tensor], Tensor]
"""Takes a view anew if its memory has been written since; see `views`."""


def _all_close(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """`torch.allclose` as a tensor. The exporter lacks `isclose`."""
    is_close = (input == other) | ((input - other).abs() <= atol + rtol * other.abs())
    if equal_nan:
        is_close = is_close | (input.isnan() & other.isnan())
    return (~is_close).sum() == 0


_GIVE_A_BOOL: dict[str, Callable[..., Tensor]] = {
    "__bool__": lambda tensor: tensor.bool(),
    "is_nonzero": lambda tensor: tensor.bool(),
    "__contains__": lambda tensor, element: (tensor == element).sum() > 0,
    "equal": lambda first, second: (first != second).sum() == 0,
    "allclose": _all_close,
}
"""Each with the same answer as a tensor."""
_GIVE_AN_INT = {"__int__", "__index__"}
_GIVE_THE_VALUES = {"__float__", "item", "tolist"}
_LEAVE_PYTORCH = {"__array__", "__dlpack__", "__reduce_ex__"}
_LEND_ONLY_A_TYPE = {"to", "type_as", "result_type"}


def _has_its_own_export(frames: Iterable[FrameType]) -> bool:
    """An autograd.Function with a `symbolic` is exported as that, whatever its `forward` does."""
    applying = (
        item for item in frames if source_lines.module_of(item) == "torch.autograd.function"
    )
    return any(hasattr(frame.f_locals.get("cls"), "symbolic") for frame in applying)


class _Tracing(Mode):
    """Guards every answer that Python gets from a tensor that depends on the inputs."""

    def __init__(self, inputs: Iterable[Tensor], guards: Guards, up_to_date: _UpToDate) -> None:
        super().__init__()
        self._dependence, self._guards, self._up_to_date = Dependence(inputs), guards, up_to_date
        self.withheld: list[CannotGuard] = []

    def handle(self, call: Call) -> Any:
        name = call.name
        if name == "item" and self._may_stay_a_tensor(call.args[0]):
            number = call.args[0].reshape(()).clone()
            return number if number.is_floating_point() else number.long()
        if name in _GIVE_A_BOOL:
            answer = call.run()
            as_tensor = _GIVE_A_BOOL[name](*call.args, **call.kwargs)
            self.assume(as_tensor if answer else ~as_tensor, answer)
            return answer
        if name in _GIVE_AN_INT and call.args[0].is_floating_point():
            self._fix(call.args[0].long())
        elif name in _GIVE_AN_INT or name in _GIVE_THE_VALUES:
            self._fix(call.args[0])
        elif name == "numpy":
            try:
                self._refuse_or_fix(call.args[0])
            except CannotGuard as refusal:
                self.withheld.append(refusal)
                return WithheldArray(refusal)
        elif name in _LEAVE_PYTORCH:
            self._refuse_or_fix(call.args[0])
        elif name == "__set__":  # `tensor.data = other`
            for tensor in call.tensors[1:]:
                self._refuse_or_fix(tensor)
        elif name == "__len__" and call.args[0].dim():
            self._fix(call.args[0].shape[0])
        else:
            return self._run_and_guard_arguments(call)
        return call.run()

    def _may_stay_a_tensor(self, tensor: Tensor) -> bool:
        """As a tensor, the result of `.item()` follows the inputs, and needs no guard yet."""
        frames = source_lines.model_frames()
        is_users = source_lines.is_users(frames[0]) and not _has_its_own_export(frames)
        return is_users and tensor.dtype != torch.bool and self._dependence.on_inputs(tensor)

    def assume(self, holds: Tensor, answer: Any) -> bool:
        """Guard an answer if it can change. Returns whether that made a guard."""
        frames, count = source_lines.model_frames(), len(self._guards.guards)
        if frames and self._dependence.on_inputs(holds) and not _has_its_own_export(frames):
            self._guards.assume(holds, answer, frames)
        return len(self._guards.guards) > count

    def _fix(self, tensor: Any) -> None:
        """Guard that a tensor keeps its shape and its values. While tracing, a size is one too."""
        for size in tensor.shape:
            self._fix(size)
        values = tensor.tolist()
        constant = torch.tensor(values, dtype=tensor.dtype)
        is_same = tensor == constant
        if constant.isnan().any():
            is_same = is_same | (tensor.isnan() & constant.isnan())
        is_guarded = self.assume((~is_same).sum() == 0 if tensor.dim() else is_same, values)
        if is_guarded and not tensor.dim():
            # From here on it is known. As a batch size, say, it then keeps later shapes known too.
            private("torch._C:_set_value_trace", "Guarding a trace")(tensor, traced_value(constant))

    def _refuse_or_fix(self, tensor: Tensor) -> None:
        """NumPy may be given a number, or an array of sizes. Those can stay the same."""
        frames = source_lines.model_frames()
        holds_data = tensor.dim() > 0 and self._dependence.on_values(tensor.clone())
        computes = all(source_lines.role_of(frame) is Role.COMPUTES for frame in frames)
        if holds_data and computes and not _has_its_own_export(frames):
            raise CannotGuard(
                f"{source_lines.users_line(frames)} takes values out of PyTorch, as NumPy does, "
                "so the file would keep those of one example. Write that step in PyTorch"
            )
        if not holds_data:
            self._fix(tensor)

    def _run_and_guard_arguments(self, call: Call) -> Any:
        """A function can read a number for itself, as `pad` does with its `value`.

        The trace then has no new use of that tensor.
        """
        is_first_a_tensor = call.args and isinstance(call.args[0], Tensor)
        others = tensors_in((call.args[1:] if is_first_a_tensor else call.args, call.kwargs))
        numbers = [] if call.name in _LEND_ONLY_A_TYPE else [x for x in others if x.dim() == 0]
        # As in `x[0] -= 1`: a view whose root has changed is taken anew, and the new one is used.
        fresh = {id(number): self._up_to_date(number) for number in numbers}
        call = call.with_tensors(lambda tensor: fresh.get(id(tensor), tensor))
        numbers = list(fresh.values())
        values = list(map(traced_value, numbers))
        uses = [len(value.uses()) for value in values]
        result = call.run()
        for number, value, count in zip(numbers, values, uses, strict=True):
            if len(value.uses()) == count:
                self._fix(number)
        if call.name == "__setitem__":
            self._dependence.note_assignment(call.args[0], call.tensors[1:])
        return result

    def hash_of(self, tensor: Tensor) -> int:
        """While tracing, `sizes[x.shape[0]]` looks a tensor up. It must count as its number."""
        is_number = torch.jit.is_tracing() and tensor.dim() == 0
        frames = source_lines.model_frames() if is_number else []
        if frames and source_lines.is_users(frames[0]) and self._dependence.on_inputs(tensor):
            return hash(float(tensor))
        return id(tensor)


@contextlib.contextmanager
def while_tracing(
    inputs: Iterable[Tensor], guards: Guards, up_to_date: _UpToDate
) -> Iterator[None]:
    mode = _Tracing(inputs, guards, up_to_date)
    with contextlib.ExitStack() as stack:
        stack.enter_context(guards.taking_requirements())
        stack.enter_context(mock.patch.object(Tensor, "__hash__", lambda x: mode.hash_of(x)))
        stack.enter_context(mock.patch.object(Tensor, "__round__", _rounded, create=True))
        stack.enter_context(_inlining_autograd_functions())
        stack.enter_context(Structure(mode.assume, torch.as_tensor))
        stack.enter_context(mode)
        try:
            yield
        except TypeError as error:  # from an operator or a compiled function that was given one
            if WithheldArray.__name__ in str(error):
                raise mode.withheld[-1] from None
            raise


def _inlining_autograd_functions() -> contextlib.AbstractContextManager[Any]:
    """The exporter inlines one that has no `symbolic` too, but only once its guards are lost."""
    base = private("torch.autograd.function:_SingleLevelFunction", "Guarding a trace")

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        if hasattr(function, "symbolic") or not torch.jit.is_tracing():
            return super(base, function).apply(*args, **kwargs)
        if function.setup_context is not base.setup_context:  # its `forward` takes no context
            return function.forward(*args, **kwargs)
        context: Any = torch.autograd.function.FunctionCtx()
        context.needs_input_grad = (False,) * len(args)
        return function.forward(context, *args, **kwargs)

    # `Function.apply` hands on to this class, also where a module has bound it to a name.
    return mock.patch.object(base, "apply", classmethod(apply), create=True)


def _rounded(number: Tensor, digits: int | None = None) -> Any:
    """`round(x.item())`, where the item has stayed a tensor."""
    return int(number.double().round()) if digits is None else round(float(number), digits)
