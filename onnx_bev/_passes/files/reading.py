"""Reading what the user passes as a model into a ModelProto."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx

from onnx_bev._errors import ModelError

Source = str | os.PathLike[str] | bytes | onnx.ModelProto

_HOW_TO_EXPORT = "`onnx-bev export` makes a model from it and its config"
_CAUSES_BY_START = {
    b"version https://git-lfs": (
        "it is a Git LFS pointer; run `git lfs pull` in its repository to fetch the model"
    ),
    b"PK\x03\x04": f"it is a zip archive. If it is a checkpoint, {_HOW_TO_EXPORT}",
    b"\x80\x02": f"it is a pickle. If it is a checkpoint, {_HOW_TO_EXPORT}",
}
_LONGEST_START = max(map(len, _CAUSES_BY_START))


def path_of(source: Source) -> Path | None:
    return Path(source) if isinstance(source, str | os.PathLike) else None


def is_text(path: Path) -> bool:
    """Whether onnx takes a file of this name for one of its text formats."""
    file_format = onnx.serialization.registry.get_format_from_file_extension(path.suffix)
    return file_format not in (None, "protobuf")


def read_proto(source: Source) -> onnx.ModelProto:
    """A private copy of the model, without its external data."""
    if not isinstance(source, str | os.PathLike | bytes | onnx.ModelProto):
        found = type(source).__name__
        raise TypeError(f"expected a path, bytes or an onnx.ModelProto, got {found}")
    try:
        proto = _parse(source)
    except OSError as error:
        raise ModelError(f"cannot read {path_of(source)}: {error.strerror}") from None
    except Exception as error:  # protobuf and onnx's text parsers share no base class
        raise not_a_model(source, error) from None
    if not proto.HasField("graph"):
        raise not_a_model(source, ValueError("it has no graph"))
    return proto


def _parse(source: Source) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        copy = onnx.ModelProto()
        copy.CopyFrom(source)
        return copy
    if isinstance(source, bytes):
        return onnx.load_from_string(source)
    return onnx.load(source, load_external_data=False)


def not_a_model(source: Source, error: BaseException) -> ModelError:
    """The error for a source that failed to parse with `error`."""
    while error.__cause__:
        error = error.__cause__
    first_bytes = _first_bytes(source)
    causes = (cause for start, cause in _CAUSES_BY_START.items() if first_bytes.startswith(start))
    cause = next(causes, str(error)[:300])
    return ModelError(f"{path_of(source) or 'the data'} is not an ONNX model: {cause}")


def _first_bytes(source: Source) -> bytes:
    if isinstance(source, bytes):
        return source[:_LONGEST_START]
    path = path_of(source)
    if path is None or not os.path.isfile(path):
        return b""
    with path.open("rb") as file:
        return file.read(_LONGEST_START)


def proto_nodes(proto: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Every node, also of functions and subgraphs."""
    for body in proto_bodies(proto):
        yield from body.node


def proto_bodies(proto: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    """The main graph, the functions, and all their subgraphs."""
    for body in (proto.graph, *proto.functions):
        yield body
        yield from subgraphs(body.node)


def subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    """The graphs in the attributes of `nodes`, at any depth, each before those inside it."""
    for node in nodes:
        for attribute in node.attribute:
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield graph
                yield from subgraphs(graph.node)
