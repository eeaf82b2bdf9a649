"""Plain NumPy implementations of the operators, for onnx's ReferenceEvaluator.

Use them as `ReferenceEvaluator(model, new_ops=onnx_bev.reference.OPS)`.
They check their inputs as the kernels do, share no arithmetic with them, and are slow.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from onnx_bev._opdef import DOMAIN, Operator
from onnx_bev._opdef.call import call
from onnx_bev._ops.registry import install_with, operators

__all__ = ["OPS"]


class _Reference(OpRun):
    op_domain = DOMAIN

    def _run(self, *inputs: Any, **attrs: Any) -> tuple[Any, ...]:
        node = self.onnx_node
        op = operators(self.run_params["opsets"][DOMAIN])[node.op_type]
        arrays = [None if value is None else np.asarray(value) for value in inputs]
        # The evaluator adds the defaults of the newest version, which may have more attributes.
        attrs = {attribute.name: attrs[attribute.name] for attribute in node.attribute}
        results = call(op, arrays, attrs, None, f"node {node.name!r} ({node.op_type})")
        # The evaluator refuses None as a result, even for an omitted output.
        return tuple(np.empty(0, np.float32) if result is None else result for result in results)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        # The evaluator stores an omitted output under the name "". Later nodes read their omitted
        # inputs from there, so it must stay None.
        results = super().run(*args, **kwargs)
        return tuple(
            result if name else None
            for name, result in zip(self.onnx_node.output, results, strict=True)
        )


OPS: list[type[OpRun]] = []
"""One class for each operator."""


def _install(op: Operator) -> None:
    """One class serves all versions of an operator, since the evaluator finds it by its name."""
    if all(known.__name__ != op.name for known in OPS):
        OPS.append(type(op.name, (_Reference,), {}))


install_with(_install)
