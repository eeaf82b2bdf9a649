"""Carrying through onnx-ir the parts of a model that it cannot hold.

`pack` hides map types and sparse tensors in fields that it does hold, and `unpack` brings them
back. A sparse tensor is never made dense here, since a tiny file can describe a huge one.
"""

from __future__ import annotations

import base64
from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import Message

from onnx_bev._passes.files.reading import proto_bodies

_PACKED = "onnx_bev.packed"


def pack(proto: onnx.ModelProto) -> None:
    _decode_text(proto)
    for body in proto_bodies(proto):
        if isinstance(body, onnx.GraphProto):
            _sparse_initializers_to_nodes(body)
        for value in _declarations(body):
            if _has_map(value.type):
                text = base64.b64encode(value.type.SerializeToString()).decode()
                value.metadata_props.add(key=_PACKED, value=text)
                value.ClearField("type")
        for attribute in _constant_attributes(body):
            if attribute.type == attribute.SPARSE_TENSOR:
                data = attribute.SerializeToString()
                attribute.CopyFrom(onnx.helper.make_attribute(_PACKED, base64.b64encode(data)))


def unpack(proto: onnx.ModelProto) -> None:
    for body in proto_bodies(proto):
        for value in _declarations(body):
            for entry in [entry for entry in value.metadata_props if entry.key == _PACKED]:
                value.type.ParseFromString(base64.b64decode(entry.value))
                value.metadata_props.remove(entry)
        for attribute in _constant_attributes(body):
            if attribute.name == _PACKED:
                attribute.ParseFromString(base64.b64decode(attribute.s))


def _declarations(body: Any) -> Iterator[onnx.ValueInfoProto]:
    yield from body.value_info
    if isinstance(body, onnx.GraphProto):
        yield from (*body.input, *body.output)


def _constant_attributes(body: Any) -> Iterator[onnx.AttributeProto]:
    for node in body.node:
        if node.op_type == "Constant":
            yield from node.attribute


def _has_map(value_type: onnx.TypeProto) -> bool:
    kind = value_type.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return _has_map(getattr(value_type, kind).elem_type)
    return kind == "map_type"


def _sparse_initializers_to_nodes(graph: onnx.GraphProto) -> None:
    """onnxruntime reads either form as a dense tensor, but onnx does so only for the node."""
    for tensor in graph.sparse_initializer:
        name = tensor.values.name
        graph.node.insert(0, onnx.helper.make_node("Constant", [], [name], sparse_value=tensor))
        for value in [value for value in graph.input if value.name == name]:
            graph.input.remove(value)
    graph.ClearField("sparse_initializer")


def _decode_text(message: Message) -> None:
    """Escape text that is not UTF-8. protobuf reads it, as bytes, but would not write it again."""
    if isinstance(message, onnx.TensorProto):  # listing all its fields would copy its data
        fields = [message.DESCRIPTOR.fields_by_name[name] for name in ("name", "doc_string")]
        contents = [(field, getattr(message, field.name)) for field in fields]
    else:
        contents = message.ListFields()
    for field, content in contents:
        if field.type == field.TYPE_MESSAGE:
            for part in [content] if isinstance(content, Message) else content:
                _decode_text(part)
        elif field.type != field.TYPE_STRING or isinstance(content, str):
            continue
        elif isinstance(content, bytes):
            setattr(message, field.name, _escaped(content))
        elif any(isinstance(text, bytes) for text in content):
            content[:] = [_escaped(text) for text in content]


def _escaped(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")
