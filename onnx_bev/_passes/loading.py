"""Reading a model into onnx-ir, and handing it back to onnx."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir

from onnx_bev._errors import ModelError
from onnx_bev._opdef import Array

Source = str | os.PathLike[str] | bytes | onnx.ModelProto

_SMALL_BYTES = 1024
"""Up to this size a tensor may be a shape or an axis, whose data onnx's inference needs."""


@dataclass
class Loaded:
    """A private copy of the user's model."""

    model: ir.Model
    data_folder: Path | None
    """Where the model's external data lies, if it has any and came from a file."""

    def to_proto(self) -> onnx.ModelProto:
        """The model with its external data read in, so that it no longer depends on a folder."""
        proto = ir.to_proto(self.model)
        if self.data_folder:
            try:
                onnx.load_external_data_for_model(proto, str(self.data_folder))
            except (OSError, ValueError, onnx.checker.ValidationError) as error:
                raise ModelError(f"cannot read the model's external data: {error}") from None
        return proto


def graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """The main graph, the functions' bodies, and all their subgraphs."""
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        yield root
        yield from root.subgraphs()


def load(source: Source) -> Loaded:
    if not isinstance(source, str | os.PathLike | bytes | onnx.ModelProto):
        raise TypeError(
            f"expected a path, bytes or an onnx.ModelProto, got {type(source).__name__}"
        )
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    try:
        proto = onnx.ModelProto()
        if isinstance(source, onnx.ModelProto):
            proto.CopyFrom(source)  # onnx-ir writes to the tensors that it wraps
        elif isinstance(source, bytes):
            proto.ParseFromString(source)
        else:
            proto = onnx.load(source, load_external_data=False)
        if not proto.HasField("graph"):
            raise ValueError("it has no graph")
        for importer in (proto, *proto.functions):
            for opset in importer.opset_import:
                opset.domain = "" if opset.domain == "ai.onnx" else opset.domain
        sparse = [tensor.values.name for tensor in proto.graph.sparse_initializer]
        model = ir.from_proto(proto)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # protobuf, onnx's text parsers and onnx-ir share no base class
        while error.__cause__:
            error = error.__cause__  # type: ignore[assignment]
        raise ModelError(f"{path or 'the data'} is not an ONNX model: {str(error)[:300]}") from None

    if sparse:  # onnx-ir drops them
        raise ModelError(f"sparse initializers are not supported, and the model has {sparse}")
    _tidy(model)
    return Loaded(model, _attach_data(model, path.absolute().parent) if path else None)


def _tidy(model: ir.Model) -> None:
    """Refuse attributes that have no value, and read a size of -1, as some tools write it, as unknown."""
    outside_functions = set(model.graphs())
    for graph in graphs(model):
        for node in graph:
            for name, attribute in node.attributes.items():
                if (
                    graph in outside_functions
                    if attribute.is_ref()
                    else attribute.type == ir.AttributeType.UNDEFINED
                ):
                    raise ModelError(
                        f"node {node.name!r} ({node.op_type}): attribute {name!r} has no value"
                    )
        for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
            if value.shape is not None and any(
                isinstance(dim, int) and dim < 0 for dim in value.shape
            ):
                value.shape = ir.Shape(
                    None if isinstance(dim, int) and dim < 0 else dim for dim in value.shape
                )


def _attach_data(model: ir.Model, folder: Path) -> Path | None:
    """Find the external data, and return `folder` if there is any. Only the main graph's weights stay on disk."""
    found = False

    def attach(tensor: ir.ExternalTensor, stays: bool) -> ir.TensorProtocol:
        nonlocal found
        found, tensor.base_dir, file = True, folder, folder / tensor.location
        if not file.is_file() or file.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
            raise ModelError(
                f"the data of tensor {tensor.name!r} is in {file}, which is missing or too short"
            )
        return (
            tensor
            if stays and tensor.nbytes > _SMALL_BYTES
            else ir.Tensor(read(tensor), tensor.dtype, name=tensor.name)
        )

    for graph in graphs(model):
        for value in graph.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor):
                value.const_value = attach(value.const_value, stays=graph is model.graph)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if isinstance(attribute.value, ir.ExternalTensor):
                    node.attributes[name] = ir.AttrTensor(
                        name, attach(attribute.value, stays=False)
                    )
    return folder if found else None


def read(tensor: ir.TensorProtocol) -> Array:
    """A copy of a tensor's data."""
    try:
        return tensor.numpy().copy()
    except (OSError, ValueError, TypeError, AssertionError) as error:
        raise ModelError(f"cannot read tensor {tensor.name!r}: {error}") from None


def without_weights(model: ir.Model) -> onnx.ModelProto:
    """The model for onnx's C++ tools: weights keep their type and shape, and lose their data."""
    weights = {
        value: tensor
        for value in model.graph.initializers.values()
        if (tensor := value.const_value) is not None
        and tensor.dtype != ir.DataType.STRING
        and (isinstance(tensor, ir.ExternalTensor) or tensor.nbytes > _SMALL_BYTES)
    }
    try:
        for (
            value,
            tensor,
        ) in weights.items():  # to onnx, a location that starts with "#" is in memory
            shape = ir.Shape(tensor.shape.numpy())
            value.const_value = ir.ExternalTensor(
                "#weights", None, None, tensor.dtype, shape=shape, name=value.name or ""
            )
        return ir.to_proto(model)
    finally:
        for value, tensor in weights.items():
            value.const_value = tensor
