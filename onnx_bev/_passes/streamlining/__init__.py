"""Making a traced detector do less. It is proved afterwards, and other runtimes gain too."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes import common

from onnx_bev._passes.files.loading import Loaded
from onnx_bev._passes.resolving.resolve import resolve
from onnx_bev._passes.shapes import sweep
from onnx_bev._passes.standard.constants import Constants
from onnx_bev._passes.streamlining.folding import fold_sizes
from onnx_bev._passes.streamlining.layers import rewrite_layers
from onnx_bev._passes.streamlining.masks import apply_cheap_masks_first
from onnx_bev._passes.streamlining.selecting import as_plain_gathers, select_early

_LEAST_SHARED_SIZE = 1024


def _merge_equal_nodes(model: ir.Model) -> None:
    """`boxes[mask]` and `scores[mask]` each list the mask's rows, and should share one list."""
    common.RemoveUnusedNodesPass()(model)
    common.CommonSubexpressionEliminationPass()(model)


def streamline(loaded: Loaded) -> None:
    """Rewrite a model from the tracing exporter, in place."""
    model = loaded.model
    resolve(loaded)
    fold_sizes(model)
    rewrite_layers(model, Constants(model))
    _merge_equal_nodes(model)
    as_plain_gathers(model)
    apply_cheap_masks_first(model)
    common.RemoveUnusedNodesPass()(model)
    select_early(model, Constants(model))
    _merge_equal_nodes(model)
    common.NameFixPass()(model)
    sweep.restore(model)
    # The tracer stores a column of the anchors once for each use.
    common.LiftConstantsToInitializersPass(size_limit=_LEAST_SHARED_SIZE)(model)
    common.DeduplicateHashedInitializersPass()(model)
