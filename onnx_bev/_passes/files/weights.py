"""A model's stored tensors, and the files that hold the external ones."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir

from onnx_bev._errors import ModelError
from onnx_bev._opdef import Array
from onnx_bev._passes.graph.values import graphs

SMALL_BYTES = 1024
"""Up to this size a tensor may be a shape or an axis, whose data shape inference needs."""


def byte_size(tensor: ir.TensorProtocol) -> int:
    """The size that a tensor's shape and type call for. It reads no data."""
    if tensor.dtype in (ir.DataType.STRING, ir.DataType.UNDEFINED):
        return 0
    return math.ceil(math.prod(tensor.shape.numpy()) * tensor.dtype.itemsize)


def as_array(tensor: ir.TensorProtocol) -> Array:
    """A copy of the data of a tensor that is in memory."""
    try:
        return tensor.numpy().copy()
    except (OSError, ValueError, TypeError, AssertionError) as error:
        raise ModelError(f"cannot read tensor {tensor.name!r}: {error}") from None


@dataclass
class External:
    """A tensor whose data is in a file, and the place in the model that holds it."""

    tensor: ir.ExternalTensor
    replace: Callable[[ir.TensorProtocol], None]
    initializer: ir.Value | None
    """Set for an initializer of the main graph."""

    @property
    def may_stay_on_disk(self) -> bool:
        """Whether the passes can do without its data, as for the weights of standard nodes."""
        return self.initializer is not None and byte_size(self.tensor) > SMALL_BYTES


def external_tensors(model: ir.Model) -> list[External]:
    return [item for graph in graphs(model) for item in _externals(graph, graph is model.graph)]


def _externals(graph: ir.Graph, is_main: bool) -> Iterator[External]:
    def in_value(value: ir.Value) -> Callable[[ir.TensorProtocol], None]:
        return lambda tensor: setattr(value, "const_value", tensor)

    def in_attribute(node: ir.Node, name: str) -> Callable[[ir.TensorProtocol], None]:
        return lambda tensor: node.attributes.add(ir.AttrTensor(name, tensor))

    for value in graph.initializers.values():
        if isinstance(value.const_value, ir.ExternalTensor):
            yield External(value.const_value, in_value(value), value if is_main else None)
    for node in graph:
        for name, attribute in node.attributes.items():
            if isinstance(attribute.value, ir.ExternalTensor):
                yield External(attribute.value, in_attribute(node, name), None)


class DataFiles:
    """The external data of the model file at `model_path`.

    The rule is onnxruntime's, while onnx's own reader refuses every link. With links followed, a
    data file must lie under the model's folder, or under the folder of the file that the model
    links to. The second is how the Hugging Face cache stores a model.
    """

    def __init__(self, model_path: Path) -> None:
        self.folder = model_path.absolute().parent
        self._allowed = [
            Path(os.path.realpath(self.folder)),
            Path(os.path.realpath(model_path)).parent,
        ]

    def locate(self, tensor: ir.ExternalTensor) -> Path:
        """The real path of a tensor's file, which may not exist."""
        location = os.fspath(tensor.location)
        if not os.path.isabs(location) and "\0" not in location:
            path = Path(os.path.realpath(self.folder / location))
            if any(path.is_relative_to(folder) for folder in self._allowed):
                return path
        raise ModelError(
            f"the data of tensor {tensor.name!r} is at {location!r}, outside the model's folder"
        )

    def verify(self, tensor: ir.ExternalTensor) -> None:
        path = self.locate(tensor)
        end = (tensor.offset or 0) + byte_size(tensor)
        if not os.path.isfile(path) or os.path.getsize(path) < end:
            raise ModelError(
                f"the data of tensor {tensor.name!r} is in {path}, which is missing or too short"
            )

    def read(self, tensor: ir.ExternalTensor) -> ir.TensorProtocol:
        """The tensor, in memory."""
        proto = onnx.TensorProto(
            name=tensor.name, data_type=int(tensor.dtype), dims=tensor.shape.numpy()
        )
        path = self.locate(tensor)
        try:
            with path.open("rb") as file:
                file.seek(tensor.offset or 0)
                proto.raw_data = file.read(byte_size(tensor))
        except OSError as error:
            raise ModelError(
                f"cannot read tensor {tensor.name!r} from {path}: {error.strerror}"
            ) from None
        return ir.serde.TensorProtoTensor(proto)
