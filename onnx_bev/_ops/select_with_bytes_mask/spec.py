from __future__ import annotations

from onnx_bev._opdef import FLOATS, Operator, Sizes, TensorSpec, Types
from onnx_bev._opdef.shapes import Shape, known, show

_MASKS = Types("U", ("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32"))


def _may_be_scalar(shape: Shape | None) -> bool:
    return shape is None or all(not known(dim) or dim == 1 for dim in shape)


def _may_be_matrix(shape: Shape | None) -> bool:
    return shape is None or len(shape) == 2


def _rule(sizes: Sizes) -> None:
    shapes = {name: sizes.inputs.get(name) for name in ("src0", "src1")}
    matrices = [
        name
        for name, other in (("src0", "src1"), ("src1", "src0"))
        if _may_be_matrix(shapes[name]) and _may_be_scalar(shapes[other])
    ]
    if len(matrices) == 2:
        # Either may be the scalar. If one surely has one element, the other has the result's shape.
        single = [name for name, shape in shapes.items() if shape is not None and known(*shape)]
        if single:
            matrices.remove(single[0])
    if not matrices:
        first, second = ("unknown" if shape is None else show(shape) for shape in shapes.values())
        sizes.problems.append(
            f"inputs 'src0' and 'src1' have shapes {first} and {second}, "
            "expected one [R, C] and one scalar"
        )
    elif len(matrices) == 1:
        sizes.match(matrices[0], ("R", "C"))
        sizes.at_least("mask", "columns", "C")


SELECT_WITH_BYTES_MASK = Operator(
    "SelectWithBytesMask",
    __package__,
    """Takes `src0` where the mask is zero and `src1` elsewhere: the reverse of `Where`.

One source is `[R, C]` and the other a scalar, of rank 0 or with one element.""",
    inputs=(
        TensorSpec("src0", FLOATS, None, "Taken where the mask is zero."),
        TensorSpec("src1", FLOATS, None, "Taken elsewhere."),
        TensorSpec("mask", _MASKS, ("R", "columns"), "At least C columns; the rest are ignored."),
    ),
    outputs=(TensorSpec("dst", FLOATS, ("R", "C"), "The selection."),),
    rule=_rule,
    upstream="""An Ascend C kernel function in CANN, not a registered operator, so the schema is
ours. The NPU's alignment rules do not apply here.""",
)
