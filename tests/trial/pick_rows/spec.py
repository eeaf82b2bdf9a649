import onnx_bev
from onnx_bev._opdef import (
    F32,
    FLOAT_LIST,
    I64,
    INT_LIST,
    STRING,
    U8,
    Attribute,
    Operator,
    TensorSpec,
)


def _rule(sizes):
    if sizes["columns"] is not None:
        sizes["picked"] = len(sizes["columns"])
        sizes.at_least("x", "C", max(sizes["columns"], default=0) + 1)


PICK_ROWS = Operator(
    "PickRows",
    __package__,
    "Takes some columns of the rows whose flag is set, or clear, and scales them.",
    inputs=(TensorSpec("x", F32, ("N", "C"), "Rows."), TensorSpec("flags", U8, ("N",), "Flags.")),
    outputs=(
        TensorSpec("y", F32, ("M", "picked"), "The rows."),
        TensorSpec("rows", I64, ("M",), "Their numbers."),
    ),
    attributes=(
        Attribute("columns", INT_LIST, "The columns.", low=0),
        Attribute("scales", FLOAT_LIST, "A factor for each column."),
        Attribute(
            "take",
            STRING,
            "Which flag picks a row.",
            required=False,
            default="set",
            choices=("set", "clear"),
        ),
    ),
    rule=_rule,
    data_sizes=("M",),
    since=onnx_bev.OPSET + 1,
)
