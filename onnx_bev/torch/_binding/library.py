"""Every operator as a `torch.library` op: `torch.ops.onnx_bev.<name>(*inputs, *attributes)`.

An output that does not exist, such as `grad_depth` without depth, is an empty tensor.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from onnx_bev._compute.context import Context
from onnx_bev._errors import InputError
from onnx_bev._opdef import DOMAIN, Operator
from onnx_bev._opdef.call import call
from onnx_bev._opdef.inference import TensorType, infer
from onnx_bev._opdef.shapes import Dim, Shape
from onnx_bev._ops.registry import install_with


def torch_op(op: Operator) -> Any:
    return getattr(getattr(torch.ops, DOMAIN), op.function_name).default


def split(op: Operator, args: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """A torch op's arguments as (inputs, attributes)."""
    count = len(op.inputs)
    names = [attribute.name for attribute in op.attributes]
    return args[:count], dict(zip(names, args[count:], strict=True))


def pack(results: Sequence[Any]) -> Any:
    """Results as a torch op returns them: one alone, or several in a tuple."""
    return results[0] if len(results) == 1 else tuple(results)


def device_of(inputs: Sequence[Tensor | None]) -> torch.device:
    """The device of a call. Counts and sizes are often left on the CPU, so any other one wins."""
    devices = [tensor.device for tensor in inputs if tensor is not None]
    return next((device for device in devices if device.type != "cpu"), devices[0])


class Outputs(NamedTuple):
    """What a call will return."""

    dtypes: list[torch.dtype]
    shapes: list[Shape]


def describe(
    op: Operator, args: Sequence[Any], new_size: Callable[[str], Dim] | None = None
) -> Outputs:
    """Check a call without its data. `new_size` makes a symbol for a size that depends on data."""
    inputs, attributes = split(op, args)
    types = {
        spec.name: TensorType(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape))
        for spec, tensor in zip(op.inputs, inputs, strict=True)
        if tensor is not None
    }
    found = infer(op, attributes, types, new_size=new_size)
    if found.problems:
        raise InputError(f"{op.name}: {'; '.join(found.problems)}")
    return Outputs(
        dtypes=[getattr(torch, str(dtype)) for dtype in found.output_dtypes],
        shapes=[_filled(found.sizes.outputs.get(spec.name), new_size) for spec in op.outputs],
    )


def _filled(shape: Shape | None, new_size: Callable[[str], Dim] | None) -> Shape:
    """A size that is still unknown depends on the data."""
    if shape is None:
        return (0,)
    return tuple(new_size("") if dim is None and new_size else dim for dim in shape)


def _run(op: Operator, *args: Any) -> Any:
    inputs, attrs = split(op, args)
    if any(tensor is not None and tensor.dtype == torch.bfloat16 for tensor in inputs):
        describe(op, args)  # refuses the input by name; NumPy has no such type to pass on
    arrays = [None if tensor is None else tensor.numpy(force=True) for tensor in inputs]
    results = call(op, arrays, attrs, Context(torch.get_num_threads()), op.name)
    tensors = [torch.empty(0) if array is None else torch.from_numpy(array) for array in results]
    return pack([tensor.to(device_of(inputs)) for tensor in tensors])


def _fake(op: Operator, *args: Any) -> Any:
    outputs = describe(op, args, lambda name: torch.library.get_ctx().new_dynamic_size())
    device = device_of(split(op, args)[0])
    pairs = zip(outputs.shapes, outputs.dtypes, strict=True)
    return pack([torch.empty(shape, dtype=dtype, device=device) for shape, dtype in pairs])


def _schema(op: Operator) -> str:
    # A user's attribute may be None, and a user's name may be a keyword of these schemas.
    maybe, prefix = ("?", "arg_") if op.is_custom else ("", "")
    parameters = [f"Tensor{'?' * spec.optional} {prefix}{spec.name}" for spec in op.inputs]
    parameters += [f"{item.kind.torch_type}{maybe} {prefix}{item.name}" for item in op.attributes]
    results = ", ".join(["Tensor"] * len(op.outputs))
    if len(op.outputs) > 1:
        results = f"({results})"
    return f"({', '.join(parameters)}) -> {results}"


def _install(op: Operator) -> None:
    def run(*args: Any) -> Any:
        return _run(op, *args)

    name = f"{DOMAIN}::{op.function_name}"
    definition = torch.library.custom_op(name, run, mutates_args=(), schema=_schema(op))
    definition.register_fake(functools.partial(_fake, op))


def differentiable(op: Operator, *, reads: Sequence[str] = ()) -> Any:
    """Register `backward(*grads, *inputs, **attrs)`, which returns gradients by the inputs' names.

    It gets one gradient for each float output, and by keyword the outputs named in `reads`. Only
    those are kept, since PyTorch refuses an edit in place, such as a ReLU's, to one that is.
    """
    output_names = [spec.name for spec in op.outputs]
    float_slots = [slot for slot, spec in enumerate(op.outputs) if spec.types.widest == "float32"]

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        tensors, ctx.attrs = split(op, inputs)
        outputs = output if len(op.outputs) > 1 else [output]
        ctx.save_for_backward(*tensors, *(outputs[output_names.index(name)] for name in reads))

    def register(backward: Any) -> Any:
        def run(ctx: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
            saved = ctx.saved_tensors
            inputs, outputs = saved[: len(op.inputs)], saved[len(op.inputs) :]
            by_name = backward(
                *(output_grads[slot] for slot in float_slots),
                *inputs,
                **ctx.attrs,
                **dict(zip(reads, outputs, strict=True)),
            )
            grads: list[Tensor | None] = [None] * (len(op.inputs) + len(op.attributes))
            for slot, (spec, tensor) in enumerate(zip(op.inputs, inputs, strict=True)):
                if tensor is not None and spec.name in by_name:
                    grads[slot] = by_name[spec.name].to(tensor.device, tensor.dtype)
            return tuple(grads)

        torch.library.register_autograd(torch_op(op), run, setup_context=save)
        return backward

    return register


install_with(_install)
