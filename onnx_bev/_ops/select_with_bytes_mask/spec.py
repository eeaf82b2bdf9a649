from __future__ import annotations

from onnx_bev._shapes import Shape, Sizes, known, show
from onnx_bev._spec import FLOATS, Operator, Tensor, Types

_MASKS = Types("U", ("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32"))


def _may_be_scalar(shape: Shape | None) -> bool:
    return shape is None or all(not known(dim) or dim == 1 for dim in shape)


def _rule(sizes: Sizes) -> None:
    shapes = {name: sizes.inputs.get(name) for name in ("src0", "src1")}
    matrices = [
        name
        for name, other in (("src0", "src1"), ("src1", "src0"))
        if (shapes[name] is None or len(shapes[name] or ()) == 2) and _may_be_scalar(shapes[other])
    ]
    if len(matrices) == 2:  # if one is surely a single element, the other has the result's shape
        single = [name for name, shape in shapes.items() if shape is not None and known(*shape)]
        matrices = [name for name in matrices if name not in single[:1]]
    if not matrices:
        found = " and ".join("unknown" if shape is None else show(shape) for shape in shapes.values())
        sizes.problems.append(f"inputs 'src0' and 'src1' have shapes {found}, expected one [R, C] and one scalar")
    elif len(matrices) == 1:
        sizes.match(matrices[0], ("R", "C"))
        sizes.at_least("mask", "columns", "C")


SELECT_WITH_BYTES_MASK = Operator(
    "SelectWithBytesMask",
    __package__,
    """Takes `src0` where the mask is zero and `src1` elsewhere: the reverse of `Where`.

One source is `[R, C]` and the other a scalar, of rank 0 or with one element.""",
    inputs=(
        Tensor("src0", FLOATS, None, "Taken where the mask is zero."),
        Tensor("src1", FLOATS, None, "Taken elsewhere."),
        Tensor("mask", _MASKS, ("R", "columns"), "At least C columns; the rest are ignored."),
    ),
    outputs=(Tensor("dst", FLOATS, ("R", "C"), "The selection."),),
    rule=_rule,
    upstream="""An Ascend C kernel function in CANN, not a registered operator, so the schema is ours. The NPU's
alignment rules do not apply here.""",
)
