"""Models of one node that a user defined."""

import onnx
from onnx import helper

from tests.support import make_model, value_info


def model_of(name, feed, outputs=("y",), inputs=None, dynamic=True, opset=18, **attrs):
    """The node is named "tested". Its outputs have no declared type or shape."""
    domain, op_type = name.split("::")
    node = helper.make_node(op_type, inputs or feed, outputs, "tested", domain=domain, **attrs)
    declared = [
        value_info(key, x, [f"{key}{axis}" for axis in range(x.ndim)] if dynamic else x.shape)
        for key, x in feed.items()
    ]
    results = [onnx.ValueInfoProto(name=key) for key in outputs]
    model = make_model([node], declared, results, opset=opset, domains=[domain])
    del model.opset_import[1]  # ours
    return model


def output_shapes(model):
    return [
        [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in dims]
        for dims in (value.type.tensor_type.shape.dim for value in model.graph.output)
    ]
