"""Whose rule for the sizes of a standard node is believed, and when.

We refuse nodes and results by the sizes that are inferred, and write them into files. So each must
hold for every input, and no rule is believed unless it is listed here. Of any other node only the
type is taken, and what `kept_axes.py` says.

`tests/passes/shapes/test_node_tests.py` holds each entry to real runs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import onnx_ir as ir

from onnx_bev._passes.shapes import premises
from onnx_bev._passes.shapes.premises import always

Premise = Callable[[ir.Node], bool]


def _each(op_types: str, premise: Premise) -> dict[str, Premise]:
    return dict.fromkeys(op_types.split(), premise)


LIBRARY = {
    **_each("Cast Concat Flatten Gather Identity Reshape Shape Size Tile TopK Unsqueeze", always),
    **_each("Add Div Max Min Mul Neg Sub Where", premises.on_sizes),
    "Expand": premises.expands_known_sizes,
    "Range": premises.counts_from_zero,
    "Resize": premises.resizes_to_sizes,
    "Slice": premises.slices_plainly,
    "Split": premises.splits_known_sizes,
    "Squeeze": premises.squeezes_known_axes,
}
"""onnx-shape-inference is made for optimisers, and guesses. It is asked only to follow the
arithmetic of shapes, which onnx cannot."""

_ELEMENTWISE = """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot
    BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Cos Cosh DequantizeLinear Div Dropout
    DynamicQuantizeLinear Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish
    Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow
    PRelu QuantizeLinear Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign
    Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor"""
_ALONG_AXES = """ArgMax ArgMin BatchNormalization CumSum GroupNormalization Hardmax
    InstanceNormalization LayerNormalization LogSoftmax LpNormalization LRN ReduceL1
    ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare RMSNormalization Softmax TopK Unique"""
_MOVING = """Compress Concat Constant ConstantOfShape DepthToSpace Expand EyeLike Flatten Gather
    GatherElements GatherND OneHot Pad Reshape ReverseSequence Scatter ScatterElements ScatterND
    Shape Size SpaceToDepth Split Tile Transpose Trilu Unsqueeze"""
_LAYERS = """AffineGrid Conv ConvInteger DeformConv Det Gemm GlobalAveragePool GlobalMaxPool
    GridSample GRU LSTM MatMul MatMulInteger NonMaxSuppression QLinearConv QLinearMatMul RNN
    RoiAlign"""

ONNX = {
    **_each(f"{_ELEMENTWISE} {_ALONG_AXES} {_MOVING} {_LAYERS} If Loop Scan", always),
    **_each("AveragePool LpPool MaxPool", premises.pools_plainly),
    **_each("Resize Upsample", premises.resizes_exactly),
    "ConvTranspose": premises.has_explicit_pads,
    "Einsum": premises.broadcasts_no_letter,
    "NonZero": premises.takes_no_scalar,
    "Range": premises.counts_exactly,
    "Slice": premises.ends_plainly,
    "Squeeze": premises.lists_some_axes,
}
"""onnx's own rules leave open what they cannot know, but a few differ from the runtime."""


def is_believed(rules: Mapping[str, Premise], node: ir.Node) -> bool:
    """Whether a node is among `LIBRARY` or `ONNX`, and meets the premise there."""
    if node.domain or node.op_type not in rules:
        return False
    try:
        return rules[node.op_type](node)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return False  # the node is broken, which onnx's checker or the runtime reports
