"""`onnx_bev.convert`."""

from __future__ import annotations

import onnx

from onnx_bev._errors import raise_problems
from onnx_bev._passes.check import analyse
from onnx_bev._passes.loading import Source, load
from onnx_bev._passes.sites import unknown_nodes


def convert(model: Source) -> onnx.ModelProto:
    """Return a copy of the model with other exporters' nodes rewritten as ours; docs/importing.md lists them.

    Local functions that hold such nodes, or ours, are inlined. External data is read into the result.

    Raises:
        ModelError: Lists the nodes that cannot be converted, and those that nothing here can run.
    """
    loaded = load(model)
    problems = analyse(loaded.model)[1]
    raise_problems(problems + unknown_nodes(loaded.model))
    return loaded.to_proto()
