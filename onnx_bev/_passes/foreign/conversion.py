"""Converting the nodes of one model."""

from __future__ import annotations

from collections import Counter

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from onnx_bev._errors import ModelError
from onnx_bev._passes.foreign.node import Converter, Foreign, Shared
from onnx_bev._passes.foreign.table import CONVERTERS
from onnx_bev._passes.graph.editing import replace
from onnx_bev._passes.graph.values import all_nodes, label, nodes_of
from onnx_bev._passes.standard.constants import Constants
from onnx_bev._passes.standard.opsets import raise_ir_version


def is_foreign(node: ir.Node) -> bool:
    return (node.domain, node.op_type) in CONVERTERS


def _converter(node: ir.Node) -> Converter:
    return CONVERTERS[node.domain, node.op_type]


class Conversion:
    """Call `prepare`, then `convert` for each foreign node in order, and then `finish`."""

    def __init__(self, model: ir.Model) -> None:
        self.changes: list[str] = []
        self._model = model
        self.nodes = [node for node in nodes_of(model.graph) if is_foreign(node)]
        """The foreign nodes, as they are before any raising of the opset."""
        self._domains = {node.domain for node in self.nodes} - {""}
        self._counts: Counter[tuple[str, str]] = Counter()
        self._shared: Shared | None = None

    def least_opset(self) -> int:
        """The standard opset that the replacements need; 0 if there are none."""
        return max((_converter(node).opset for node in self.nodes), default=0)

    def gives_ours(self) -> bool:
        return any(not isinstance(_converter(node).becomes, str) for node in self.nodes)

    def prepare(self) -> None:
        """Mend what these exporters get wrong outside their own nodes."""
        if not self.nodes:
            return
        for domain in self._domains:
            self._model.opset_imports.setdefault(domain, 1)
        raise_ir_version(self._model)
        for prepare in dict.fromkeys(_converter(node).prepare for node in self.nodes):
            if prepare is not None:
                self.changes += prepare(self._model)

    def convert(self, node: ir.Node, constants: Constants) -> list[str]:
        """Replace a node, or return why it cannot be converted."""
        self._shared = self._shared or Shared(self._model, constants)
        converter, foreign = _converter(node), Foreign(node, self._shared)
        try:
            results = converter.convert(foreign)
        except ModelError as error:
            return [f"{label(node)}: {error}"]
        self._counts[node.op_type, converter.target] += 1
        replace(node, foreign.g, results)
        return []

    def finish(self) -> list[str]:
        """Tidy up, and return all that was changed, in words."""
        if self._counts:
            NameFixPass()(self._model)
        for domain in self._domains - {node.domain for node in all_nodes(self._model)}:
            del self._model.opset_imports[domain]
        lines = [
            f"converted {count} {op_type} node{'s' * (count > 1)} to {target}"
            for (op_type, target), count in self._counts.items()
        ]
        return lines + list(dict.fromkeys(self.changes))
