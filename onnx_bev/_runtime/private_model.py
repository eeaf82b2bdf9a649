"""The copy of a model that onnxruntime is given in place of the user's."""

from __future__ import annotations

import onnxruntime
from onnx_ir.passes.common import NameFixPass

from onnx_bev._compute.buffers import Buffers
from onnx_bev._compute.context import Context
from onnx_bev._errors import raise_problems
from onnx_bev._opdef import DOMAIN
from onnx_bev._passes.files.loading import Loaded
from onnx_bev._passes.graph.values import dtype_of
from onnx_bev._passes.resolving.resolve import Resolved, resolve
from onnx_bev._passes.resolving.unknown import NodeKind, unrunnable_nodes
from onnx_bev._passes.shapes import sweep
from onnx_bev._passes.standard.constants import ReadConstants
from onnx_bev._runtime import bridge
from onnx_bev._runtime.empty_road import applying as empty_road
from onnx_bev._runtime.rewrite import bind, rewrite

_CAST_OPSET = 6
_CAST_LIKE_OPSET = 15


def make_private(
    loaded: Loaded,
    options: onnxruntime.SessionOptions | None,
    handles: list[int],
    read_constants: ReadConstants | None,
) -> frozenset[NodeKind]:
    """Convert the model, and replace our nodes. The bridge's handles are added to `handles`.

    With `read_constants`, the layers after a scattered canvas are made to skip its empty road.

    Returns:
        The kinds of bridge node that the model now has.
    """
    model = loaded.model
    resolved = _resolve(loaded)
    threads = options.intra_op_num_threads if options else 0
    buffers = Buffers()
    bound = [
        bind(model, site, resolved.constants, Context(threads, buffers)) for site in resolved.sites
    ]
    stacks = empty_road.find(model, read_constants, threads) if read_constants else []
    sweep.restore(model)
    kinds = {kind for pair in stacks for kind in empty_road.replace(model, *pair, handles)}
    for site, (target, fed) in zip(resolved.sites, bound, strict=True):
        handles.append(bridge.add(target))
        rewrite(model, site, target, fed, handles[-1])
        kinds.add(bridge.node_kinds[site.op, len(fed)])
    model.opset_imports.pop(DOMAIN, None)
    if kinds:
        NameFixPass()(model)
    return frozenset(kinds)


def _resolve(loaded: Loaded) -> Resolved:
    loaded.model.opset_imports.setdefault("", 18)
    resolved = resolve(loaded, _CAST_OPSET)
    if resolved.problems:
        raise_problems(resolved.problems + unrunnable_nodes(loaded.model))
    outputs = [value for site in resolved.sites for value in site.node.outputs]
    has_unknown_type = any(value.name and dtype_of(value) is None for value in outputs)
    if has_unknown_type and loaded.model.opset_imports[""] < _CAST_LIKE_OPSET:
        sweep.restore(loaded.model)
        return resolve(loaded, _CAST_LIKE_OPSET)
    return resolved
