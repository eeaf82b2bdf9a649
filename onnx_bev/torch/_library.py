"""Every operator as a `torch.library` op: `torch.ops.onnx_bev.<name>(*inputs, *attributes)`.

An output that does not exist, such as `grad_depth` without depth, is an empty tensor.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from onnx_bev._compute.context import Context
from onnx_bev._dispatch import call
from onnx_bev._errors import InputError
from onnx_bev._registry import operators
from onnx_bev._shapes import Shape
from onnx_bev._spec import DOMAIN, Operator

OPERATORS = operators()


def split(op: Operator, args: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """A torch op's arguments as (inputs, attributes)."""
    count = len(op.inputs)
    return args[:count], {attribute.name: value for attribute, value in zip(op.attributes, args[count:], strict=True)}


def pack(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def torch_op(op: Operator) -> Any:
    return getattr(getattr(torch.ops, DOMAIN), op.function_name).default


def device_of(inputs: Sequence[torch.Tensor | None]) -> torch.device:
    """Counts and sizes are often left on the CPU, so any other device wins."""
    devices = [tensor.device for tensor in inputs if tensor is not None]
    return next((device for device in devices if device.type != "cpu"), devices[0])


def describe(op: Operator, args: Sequence[Any]) -> tuple[dict[str, Any], list[torch.dtype], list[Shape]]:
    """Check a call without its data; return its attributes, and its outputs' types and shapes."""
    inputs, given = split(op, args)
    tensors = {spec.name: tensor for spec, tensor in zip(op.inputs, inputs, strict=True) if tensor is not None}
    attrs, problems = op.parse_attributes(given)
    dtypes, type_problems = op.infer_types({name: str(t.dtype).removeprefix("torch.") for name, t in tensors.items()})
    sizes = op.infer_sizes(attrs, {name: tuple(tensor.shape) for name, tensor in tensors.items()})
    if problems := problems + type_problems + sizes.problems:
        raise InputError(f"{op.name}: {'; '.join(problems)}")
    shapes = [sizes.outputs.get(tensor.name) or (0,) for tensor in op.outputs]
    return attrs, [getattr(torch, str(dtype)) for dtype in dtypes], shapes


def _run(op: Operator, *args: Any) -> Any:
    inputs, attrs = split(op, args)
    if any(tensor is not None and tensor.dtype == torch.bfloat16 for tensor in inputs):
        describe(op, args)  # raises; NumPy could not even show us the type
    arrays = [None if tensor is None else tensor.numpy(force=True) for tensor in inputs]
    results = call(op, arrays, attrs, Context(torch.get_num_threads()), op.name)
    device = device_of(inputs)
    return pack([(torch.empty(0) if result is None else torch.from_numpy(result)).to(device) for result in results])


def _fake(op: Operator, *args: Any) -> Any:
    _, dtypes, shapes = describe(op, args)
    device = device_of(split(op, args)[0])
    sizes = [[torch.library.get_ctx().new_dynamic_size() if dim is None else dim for dim in shape] for shape in shapes]
    return pack([torch.empty(size, dtype=dtype, device=device) for size, dtype in zip(sizes, dtypes, strict=True)])


def _define(op: Operator) -> None:
    parameters = [f"Tensor{'?' * tensor.optional} {tensor.name}" for tensor in op.inputs]
    parameters += [f"{attribute.kind.__name__} {attribute.name}" for attribute in op.attributes]
    results = "Tensor" if len(op.outputs) == 1 else f"({', '.join(['Tensor'] * len(op.outputs))})"

    def run(*args: Any) -> Any:
        return _run(op, *args)

    name, schema = f"{DOMAIN}::{op.function_name}", f"({', '.join(parameters)}) -> {results}"
    torch.library.custom_op(name, run, mutates_args=(), schema=schema).register_fake(functools.partial(_fake, op))


def differentiable(op: Operator) -> Any:
    """Register `backward(grad, *inputs)`, which returns the gradients by the inputs' names."""

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*split(op, inputs)[0])

    def register(backward: Any) -> Any:
        def run(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
            inputs = ctx.saved_tensors
            grads = backward(grad, *inputs)
            found = [
                grads[spec.name].to(tensor.device, tensor.dtype) if tensor is not None and spec.name in grads else None
                for spec, tensor in zip(op.inputs, inputs, strict=True)
            ]
            return (*found, *[None] * len(op.attributes))

        torch.library.register_autograd(torch_op(op), run, setup_context=save)
        return backward

    return register


for _op in OPERATORS.values():
    _define(_op)
