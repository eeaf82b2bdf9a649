from onnx_bev._opdef import F32, I64, INTS, U8, Attribute, Operator, TensorSpec


def _rule(sizes):
    if sizes["columns"] is not None:
        sizes["picked"] = len(sizes["columns"])
        sizes.at_least("x", "C", max(sizes["columns"], default=0) + 1)


PICK_ROWS = Operator(
    "PickRows",
    __package__,
    "Takes some columns of the rows whose flag is set.",
    inputs=(TensorSpec("x", F32, ("N", "C"), "Rows."), TensorSpec("flags", U8, ("N",), "Flags.")),
    outputs=(
        TensorSpec("y", F32, ("M", "picked"), "The rows."),
        TensorSpec("rows", I64, ("M",), "Their numbers."),
    ),
    attributes=(Attribute("columns", INTS, "The columns.", low=0),),
    rule=_rule,
    data_sizes=("M",),
    since=2,
)
