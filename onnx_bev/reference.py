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
from onnx_bev._ops.registry import custom_operator, install_with, operators

__all__ = ["OPS"]


class _Reference(OpRun):
    op_schema = None  # or the evaluator would look one up by name alone, in any domain

    def _run(self, *inputs: Any, **attrs: Any) -> tuple[Any, ...]:
        node = self.onnx_node
        op = custom_operator(node.domain, node.op_type)
        op = op or operators(self.run_params["opsets"][DOMAIN])[node.op_type]
        arrays = [None if value is None else np.asarray(value) for value in inputs]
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
    if all((known.op_domain, known.__name__) != (op.domain, op.name) for known in OPS):
        OPS.append(type(op.name, (_Reference,), {"op_domain": op.domain}))


install_with(_install)
