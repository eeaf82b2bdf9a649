"""float32 vectors of a width fixed at compile time, for kernels.

A width is below 8 or a multiple of it. A vector is an array of LLVM's portable vectors of 8 lanes,
or of 16 where the CPU has AVX-512 and the width allows. So a width of 80 is five AVX-512 registers,
ten of AVX or twenty of NEON. LLVM would keep one 80-lane vector as scalars on the stack.

`+`, `-` and `*` round like scalar code; only `multiply_add` may fuse. Loads and stores take an
offset into an array's flat, C-contiguous data, and check nothing.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from onnx_bev._private_names import private

cgutils = private("numba.core.cgutils", "Compiling the kernels")
_cpu_target = private("numba.core.registry:cpu_target", "Compiling the kernels")

_FLOAT, _I32, _I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_, _, _CPU_FEATURES = _cpu_target.target_context.codegen().magic_tuple()
LANES = 16 if "+avx512f" in _CPU_FEATURES else 8
"""The floats in the widest register. numba's cache keeps CPUs with other features apart."""
_WIDEST = 96
"""Twelve of AVX2's sixteen registers, so that a sum of this width does not spill."""


@functools.lru_cache(maxsize=256)
def blocks(channels: int) -> tuple[tuple[int, int, int], ...]:
    """Cover range(channels) with (width, start, stop), each a whole number of vectors.

    A kernel is compiled once for each width, so there are few of them, and as wide as can be.
    """
    found, start = [], 0
    while left := channels - start:
        registers = left // 8
        passes = math.ceil(registers * 8 / _WIDEST)
        width = registers // passes * 8 if registers else left
        stop = start + left // width * width
        found.append((width, start, stop))
        start = stop
    return tuple(found)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        self.lanes = LANES if width % LANES == 0 else min(width, 8)
        self.register = ir.VectorType(_FLOAT, self.lanes)
        self.registers = ir.ArrayType(self.register, width // self.lanes)
        super().__init__(f"float32x{width}")

    def split(self, builder: Any, value: Any) -> list[Any]:
        return [builder.extract_value(value, i) for i in range(self.registers.count)]

    def map(self, builder: Any, function: Any, *values: Any) -> Any:
        parts = zip(*(self.split(builder, value) for value in values), strict=True)
        return cgutils.pack_array(builder, [function(*registers) for registers in parts])


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.registers)


def _address(
    context: Any, builder: Any, array_type: Any, args: Any, pointee: Any, skip: int = 0
) -> Any:
    """The address `skip` elements past `args[0][args[1]]`."""
    data = context.make_array(array_type)(context, builder, args[0]).data
    return builder.bitcast(
        builder.gep(builder.gep(data, [args[1]]), [_I64(skip)]), pointee.as_pointer()
    )


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    vector = Vector(width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = (
            _address(context, builder, array, args, vector.register, i)
            for i in range(0, vector.width, vector.lanes)
        )
        return cgutils.pack_array(builder, [builder.load(place, align=4) for place in places])

    return vector(array, types.int64, width), emit


def _storing(past_the_cache: bool) -> Any:
    def typer(_: Any, array: Any, offset: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            for i, register in enumerate(vector.split(builder, args[2])):
                place = _address(context, builder, array, args, vector.register, vector.lanes * i)
                instruction = builder.store(
                    register, place, align=4 * vector.lanes if past_the_cache else 4
                )
                if past_the_cache:
                    instruction.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))

        return types.void(array, types.int64, vector), emit

    return intrinsic(typer)


store = _storing(past_the_cache=False)
stream = _storing(past_the_cache=True)
"""Like `store`, without reading the old contents. The address must be aligned to a register."""


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, width: Any) -> Any:
    vector = Vector(width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blank = ir.Constant(vector.register, ir.Undefined)
        first_lane = ir.Constant(ir.VectorType(_I32, vector.lanes), None)
        register = builder.shuffle_vector(
            builder.insert_element(blank, args[0], _I32(0)), blank, first_lane
        )
        return cgutils.pack_array(builder, [register] * vector.registers.count)

    return vector(types.float32, width), emit


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return a.map(
            builder,
            functools.partial(_call, builder, f"llvm.fmuladd.v{a.lanes}f32", a.register),
            *args,
        )

    return a(a, b, c), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, in an order that is fixed at compile time."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        register = functools.reduce(builder.fadd, vector.split(builder, args[0]))
        result = _call(
            builder, f"llvm.vector.reduce.fadd.v{vector.lanes}f32", _FLOAT, _FLOAT(-0.0), register
        )
        result.fastmath.add("reassoc")
        return result

    return types.float32(vector), emit


@intrinsic
def less(_: Any, a: Any, b: Any) -> Any:
    """An integer with bit i set where a[i] < b[i]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = _I64(0)
        for i, pair in enumerate(
            zip(a.split(builder, args[0]), a.split(builder, args[1]), strict=True)
        ):
            mask = builder.zext(
                builder.bitcast(builder.fcmp_ordered("<", *pair), ir.IntType(a.lanes)), _I64
            )
            bits = builder.or_(bits, builder.shl(mask, _I64(a.lanes * i)))
        return bits

    return types.int64(a, b), emit


@intrinsic
def where_less(_: Any, a: Any, b: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen[i]` where a[i] < b[i], and else `otherwise[i]`. Their bits are copied as they are."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def select(left: Any, right: Any, *choices: Any) -> Any:
            return builder.select(builder.fcmp_ordered("<", left, right), *choices)

        return a.map(builder, select, *args)

    return a(a, b, chosen, otherwise), emit


@intrinsic(prefer_literal=True)
def not_negative(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """An integer with bit i set where element `offset + i` of an int32 array is at least 0."""
    lanes = width.literal_value
    register = ir.VectorType(_I32, lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_address(context, builder, array, args, register), align=4)
        mask = builder.icmp_signed(">=", values, ir.Constant(register, None))
        return builder.zext(builder.bitcast(mask, ir.IntType(lanes)), _I64)

    return types.int64(array, types.int64, width), emit


@intrinsic
def highest_bit(_: Any, bits: Any) -> Any:
    """The position of the highest set bit, of which there must be one."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(_I64(63), builder.ctlz(args[0], cgutils.true_bit))

    return types.int64(types.int64), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit, of which there must be one."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit


def _define(python_operator: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return a(a, b), lambda context, builder, signature, args: a.map(
            builder, getattr(builder, instruction), *args
        )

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


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching the cache line of an element, which need not exist."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.int64), emit
