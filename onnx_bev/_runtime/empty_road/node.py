"""The bridge nodes for a stack. They exist only in a session's private model."""

from __future__ import annotations

import numpy as np

from onnx_bev._opdef import F32, I32, I64, U8, Operator, TensorSpec
from onnx_bev._runtime import bridge

SPARSE_LAYERS = Operator(
    "SparseLayers",
    __package__,
    "Runs the layers after a canvas, or declines to. `rewrite` describes the outputs.",
    inputs=(TensorSpec("operand", F32, None, "One of the entry's, of any type."),) * 5,
    outputs=(
        TensorSpec("is_done", U8, (1,), "0 if the dense layers must run."),
        TensorSpec("rows", F32, ("R",), "The results' rows."),
        TensorSpec("index", I32, ("I",), "The results' layouts."),
        TensorSpec("places", I64, ("K", 7), "Where each result lies in those two."),
    ),
)
SELECTED_CELLS = Operator(
    "SelectedCells",
    __package__,
    "Computes some cells of a map that this run's SparseLayers left out.",
    inputs=(
        TensorSpec("is_done", U8, (1,), "SparseLayers' output."),
        TensorSpec("indices", I64, ("K",), "The cells, or their parts."),
    ),
    outputs=(TensorSpec("rows", F32, ("K", "C"), "Their values. None if it is not done."),),
)


def outputs_of(op: Operator) -> list[bridge.Output]:
    dtypes = (np.dtype(spec.types.widest) for spec in op.outputs)
    return [bridge.Output(dtype, declared=None, is_direct=False) for dtype in dtypes]


bridge.install(SPARSE_LAYERS)
bridge.install(SELECTED_CELLS)
