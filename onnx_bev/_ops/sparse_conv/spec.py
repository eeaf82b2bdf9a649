from __future__ import annotations

from onnx_bev._opdef import FLOATS, I32, Array, Check, Operator, Sizes, TensorSpec
from onnx_bev._opdef.checks import first
from onnx_bev._opdef.shapes import known, product, show


def _rule(sizes: Sizes) -> None:
    weight = sizes.inputs.get("weight")
    if weight is None:
        return
    wrong = f"input 'weight' has shape {show(weight)}, expected [Cout, *kernel, Cin]"
    if len(weight) < 3:
        sizes.problems.append(wrong)
        return
    found = {"Cout": weight[0], "K": product(weight[1:-1]), "Cin": weight[-1]}
    for name, size in found.items():
        if known(size, sizes[name]) and size != sizes[name]:
            sizes.problems.append(f"{wrong} with {name} = {sizes[name]}")
    if not known(sizes["Cout"]):
        sizes["Cout"] = weight[0]


def _check_neighbors(sizes: Sizes, neighbors: Array) -> str | None:
    rows = sizes["N"] if known(sizes["N"]) else 2**31
    if not neighbors.size or (neighbors.min() >= -1 and neighbors.max() < rows):
        return None
    wrong = (neighbors < -1) | (neighbors > min(rows, 2**31) - 1)
    return f"{first('neighbors', neighbors, wrong)}, which is neither -1 nor a row of 'features'"


SPARSE_CONV = Operator(
    "SparseConv",
    __package__,
    """Convolves the features of a grid's occupied cells.

`y[m]` is `bias` plus the sum of `weight[:, t, :] @ features[neighbors[m, t]]` over the taps t that
are not -1. The sum is made in float32. SparseNeighbors makes the table. An inverse layer's table is
`inverse[neighbors[m, t], t] = m`, from that of the layer that it undoes.""",
    inputs=(
        TensorSpec("features", FLOATS, ("N", "Cin"), "One row for each input site."),
        TensorSpec("neighbors", I32, ("M", "K"), "The input row under each tap, or -1."),
        TensorSpec("weight", FLOATS, None, "`[Cout, *kernel, Cin]`, with K taps in the kernel."),
        TensorSpec("bias", FLOATS, ("Cout",), "Zeros if omitted.", optional=True),
    ),
    outputs=(TensorSpec("y", FLOATS, ("M", "Cout"), "One row for each output site."),),
    rule=_rule,
    checks=(Check(("neighbors",), _check_neighbors),),
    upstream="The schema is ours. The weight has the layout of spconv 2.2 and later.",
    since=2,
)
