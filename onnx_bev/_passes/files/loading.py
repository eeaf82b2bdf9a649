"""Loading a model into onnx-ir, and handing it back to onnx."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from onnx_bev._errors import ModelError
from onnx_bev._passes.files import packing
from onnx_bev._passes.files.reading import Source, not_a_model, path_of, read_proto
from onnx_bev._passes.files.weights import SMALL_BYTES, DataFiles, byte_size, external_tensors
from onnx_bev._passes.graph.values import graphs, label


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A graph is many objects that all stay alive, and searching them takes a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass
class Loaded:
    """A private copy of the user's model."""

    model: ir.Model
    files: DataFiles | None
    """Where its external data lies, if it has any and came from a file."""

    def attach_data(self) -> None:
        """Check the data files, and read the few tensors that the passes must have in memory."""
        if self.files is None:
            return
        for external in external_tensors(self.model):
            self.files.verify(external.tensor)
            if not external.may_stay_on_disk:
                external.replace(self.files.read(external.tensor))

    def to_proto(self) -> onnx.ModelProto:
        """The model with its external data read in, so that it no longer depends on a folder."""
        if self.files is not None:
            for external in external_tensors(self.model):
                external.replace(self.files.read(external.tensor))
        return serialize(self.model)


def load(source: Source) -> Loaded:
    loaded = from_proto(read_proto(source), source)
    loaded.attach_data()
    return loaded


@collector_paused()
def from_proto(proto: onnx.ModelProto, source: Source) -> Loaded:
    """Take over `proto`, which was read from `source`. No data file is touched."""
    try:
        model = deserialize(proto)
    except Exception as error:  # onnx-ir wraps whatever it meets in a damaged model
        raise not_a_model(source, error) from None
    in_functions = {
        graph for item in model.functions.values() for graph in (item.graph, *item.subgraphs())
    }
    for graph in graphs(model):
        _refuse_damage(graph, graph in in_functions)
        _forget_negative_sizes(graph)
    _sort_nodes(model)
    path = path_of(source)
    return Loaded(model, DataFiles(path) if path and external_tensors(model) else None)


def deserialize(proto: onnx.ModelProto) -> ir.Model:
    """`proto` in onnx-ir. The result shares its tensors, and `proto` is of no further use."""
    packing.pack(proto)
    for importer in (proto, *proto.functions):
        for opset in importer.opset_import:
            if opset.domain == "ai.onnx":
                opset.domain = ""
    return ir.from_proto(proto)


def serialize(model: ir.Model) -> onnx.ModelProto:
    proto = ir.to_proto(model)
    packing.unpack(proto)
    return proto


def without_weights(model: ir.Model) -> onnx.ModelProto:
    """The model for onnx's C++ tools: weights keep their type and shape, and lose their data."""
    weights = {
        value: tensor
        for value in model.graph.initializers.values()
        if (tensor := value.const_value) is not None
        and (isinstance(tensor, ir.ExternalTensor) or byte_size(tensor) > SMALL_BYTES)
    }
    try:
        for value, tensor in weights.items():
            # To onnx, a location that starts with "#" is in memory, so it looks for no file.
            shape = ir.Shape(tensor.shape.numpy())
            value.const_value = ir.ExternalTensor(
                "#weights", None, None, tensor.dtype, shape=shape, name=value.name or ""
            )
        return serialize(model)
    finally:
        for value, tensor in weights.items():
            value.const_value = tensor


def _refuse_damage(graph: ir.Graph, in_function: bool) -> None:
    """Refuse what onnx-ir reads, but could not work with."""
    for name, value in graph.initializers.items():
        if value.const_value is not None:
            _require_type_and_shape(value.const_value, f"initializer {name!r}")
    for node in graph:
        for name, attribute in node.attributes.items():
            where = f"{label(node)}: attribute {name!r}"
            if attribute.is_ref():
                if not in_function:
                    raise ModelError(f"{where} has no value")
            elif attribute.type == ir.AttributeType.UNDEFINED:
                raise ModelError(f"{where} has no value")
            elif attribute.type == ir.AttributeType.TENSOR:
                _require_type_and_shape(attribute.value, where)


def _require_type_and_shape(tensor: ir.TensorProtocol, where: str) -> None:
    try:
        has_type = tensor.dtype != ir.DataType.UNDEFINED
    except ValueError:  # the number stands for no type
        has_type = False
    if not has_type:
        raise ModelError(f"{where} has no element type")
    if min(tensor.shape.numpy(), default=0) < 0:
        raise ModelError(f"{where} has the shape {tensor.shape}")


def _forget_negative_sizes(graph: ir.Graph) -> None:
    """Some tools write -1 for a size that is unknown."""

    def is_negative(dim: object) -> bool:
        return isinstance(dim, int) and dim < 0

    for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
        if value.shape is not None and any(map(is_negative, value.shape)):
            value.shape = ir.Shape(None if is_negative(dim) else dim for dim in value.shape)


def _sort_nodes(model: ir.Model) -> None:
    """onnxruntime takes nodes in any order, so tools that edit graphs leave them so."""
    try:
        model.graph.sort()
        for function in model.functions.values():
            function.sort()
    except ValueError:
        raise ModelError("the model's nodes form a cycle") from None
