"""Deciding what onnxruntime is given for a model, and what its options need."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from typing import NamedTuple

import onnx
from onnxruntime import SessionOptions

from onnx_bev._errors import ModelError
from onnx_bev._ops.registry import is_ours
from onnx_bev._passes.empty_road.canvases import may_have_canvas
from onnx_bev._passes.files.loading import Loaded, collector_paused, from_proto, serialize
from onnx_bev._passes.files.reading import Source, is_text, path_of, proto_nodes, read_proto
from onnx_bev._passes.foreign.table import CONVERTERS
from onnx_bev._passes.graph.kept_nodes import is_our_domain
from onnx_bev._passes.resolving.unknown import (
    NodeKind,
    extension_knows,
    is_private,
    is_standard,
    knows,
)
from onnx_bev._runtime.empty_road.applying import has_canvas
from onnx_bev._runtime.options import Needs, without_profiling
from onnx_bev._runtime.private_model import make_private
from onnx_bev._runtime.supplied_weights import constants_reader, settle_weights


class Opening(NamedTuple):
    model: str | os.PathLike[str] | bytes
    needs: Needs
    unreadable: ModelError | None = None
    """Why it is no ONNX model. It may still be in onnxruntime's own format."""


@collector_paused()
def plan_opening(
    source: Source, options: SessionOptions | None, handles: list[int], skips_road: bool
) -> Opening:
    """A model that needs nothing of ours is passed on as it is. Any handles go into `handles`."""
    try:
        proto = read_proto(source)
    except ModelError as error:
        if isinstance(source, onnx.ModelProto):
            raise
        return Opening(source, Needs(), error)

    kinds = _node_kinds(proto)
    ours = {kind for kind in kinds if _is_ours_or_foreign(kind)}
    needs = _library_needs(kinds - ours, options)
    path = path_of(source)
    if not ours and not (path and is_text(path)):
        if skips_road and may_have_canvas(proto):
            with contextlib.suppress(ModelError):  # it is for onnxruntime to judge such a model
                loaded = from_proto(proto, source)
                if has_canvas(loaded.model):
                    opening = _private_opening(loaded, options, handles, needs, skips_road)
                    if handles:
                        return opening
        model = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
        return Opening(model, needs)
    return _private_opening(from_proto(proto, source), options, handles, needs, skips_road)


def _private_opening(
    loaded: Loaded,
    options: SessionOptions | None,
    handles: list[int],
    needs: Needs,
    skips_road: bool,
) -> Opening:
    folder = settle_weights(loaded, options)
    read_constants = constants_reader(loaded, options, folder) if skips_road else None
    kernels = make_private(loaded, options, handles, read_constants)
    needs = dataclasses.replace(
        needs, extension=needs.extension or bool(kernels), kernels=kernels, data_folder=folder
    )
    return Opening(serialize(loaded.model).SerializeToString(), needs)


def _node_kinds(proto: onnx.ModelProto) -> set[NodeKind]:
    """The kinds of the nodes that are neither standard nor calls of the user's own functions."""
    opsets = {opset.domain: opset.version for opset in proto.opset_import}
    names = {(node.domain, node.op_type) for node in proto_nodes(proto)}
    functions = {(item.domain, item.name) for item in proto.functions}
    names -= {key for key in functions if not is_our_domain(str(key[0])) and not is_ours(*key)}
    return {
        NodeKind("" if domain == "ai.onnx" else domain, op_type, opsets.get(domain, 1))
        for domain, op_type in names
        if isinstance(domain, str)
        and isinstance(op_type, str)  # not if the text is damaged
        and not is_standard(domain, op_type)
    }


def _is_ours_or_foreign(kind: NodeKind) -> bool:
    name = kind.domain, kind.op_type
    stands_for_ours = is_our_domain(kind.domain) or is_private(kind.domain)
    return stands_for_ours or is_ours(*name) or name in CONVERTERS


def _library_needs(kinds: set[NodeKind], options: SessionOptions | None) -> Needs:
    custom = [kind for kind in kinds if not knows(None, kind)]
    in_extension = [kind for kind in custom if extension_knows(kind)]
    others = [kind for kind in custom if kind not in in_extension]
    users_library = False
    if options is not None and others:
        with without_profiling(options):
            users_library = any(knows(options, kind) for kind in others)
    return Needs(extension=bool(in_extension), users_library=users_library)
