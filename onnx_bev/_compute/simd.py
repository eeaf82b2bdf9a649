"""float32 vectors of a width fixed at compile time, for kernels.

They are LLVM's portable vectors: a width of 80 becomes ten AVX registers or twenty NEON ones.
`+`, `-` and `*` round like scalar code; only `multiply_add` may fuse. Loads and stores take an offset
into an array's flat, C-contiguous data, and check nothing.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FLOAT, _I32, _I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_WIDEST = 96
"""Twelve of AVX2's sixteen registers, so that a sum of this width does not spill."""


@functools.lru_cache(maxsize=256)
def blocks(channels: int) -> tuple[tuple[int, int, int], ...]:
    """Cover range(channels) with (width, start, stop): whole vectors of few distinct widths."""
    found, start = [], 0
    while left := channels - start:
        passes = -(-(left // 8 * 8) // _WIDEST)
        width = left // 8 // passes * 8 if passes else left
        stop = start + left // width * width
        found.append((width, start, stop))
        start = stop
    return tuple(found)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"float32x{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.width))


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, args[0], args[1], vector), align=4)

    return Vector(width.literal_value)(array, types.int64, width), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], args[2].type), align=4)

    return types.void(array, types.int64, vector), emit


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, width: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blank = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        lanes = ir.Constant(ir.VectorType(_I32, width.literal_value), None)
        return builder.shuffle_vector(builder.insert_element(blank, args[0], _I32(0)), blank, lanes)

    return Vector(width.literal_value)(types.float32, width), emit


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{a.width}f32", args[0].type, *args)

    return a(a, b, c), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, in an order that the compiler picks once."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = _call(builder, f"llvm.vector.reduce.fadd.v{vector.width}f32", _FLOAT, _FLOAT(-0.0), args[0])
        result.fastmath.add("reassoc")
        return result

    return types.float32(vector), emit


@intrinsic
def less(_: Any, a: Any, b: Any) -> Any:
    """An integer with bit i set where a[i] < b[i]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(a.width)), _I64)

    return types.int64(a, b), emit


@intrinsic
def highest_bit(_: Any, bits: Any) -> Any:
    """The position of the highest set bit, of which there must be one."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(_I64(63), builder.ctlz(args[0], cgutils.true_bit))

    return types.int64(types.int64), emit


def _define(python_operator: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return a(a, b), lambda context, builder, signature, args: getattr(builder, instruction)(*args)

    @overload(python_operator, inline="always")
    def _(a: Any, b: Any) -> Any:
        if isinstance(a, Vector) and a == b:

            def implementation(a: Any, b: Any) -> Any:
                return apply(a, b)

            return implementation
        return None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
