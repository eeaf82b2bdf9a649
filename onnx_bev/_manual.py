"""The operator reference, as Markdown, from the specs. `python -m onnx_bev._manual` prints docs/operators.md."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from onnx_bev._registry import operators
from onnx_bev._shapes import show
from onnx_bev._spec import DOMAIN, OPSET, Attribute, Operator, Tensor

_PREAMBLE = f"""\
# Operators

<!-- Generated from onnx_bev/_ops/*/spec.py by `make docs`. -->

The domain is `{DOMAIN}`, opset {OPSET}. `onnx-bev ops NAME` prints one section of this page.

For every operator:

- Empty inputs are valid and give the natural zero or empty result, unless the operator says otherwise.
- An index out of range, a negative count, or counts that do not add up is an `InputError`.
- On one machine, results are the same bit for bit from run to run and for any number of threads.
- Comparisons that decide an integer result are made in float32, in the order written, with no fused
  multiply-add and no reciprocal, unless the operator says otherwise. float16 is widened to float32 first.
- An output of more than 2^31 elements is refused before anything is allocated.
- Tensors with the same type letter share one element type. Bool attributes are INT 0 or 1.
"""


def summary(op: Operator) -> str:
    return op.doc.partition("\n")[0]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _tensor(tensor: Tensor) -> list[str]:
    types = f"{tensor.types.name}: {tensor.types}" if len(tensor.types.dtypes) > 1 else str(tensor.types)
    shape = "" if tensor.shape is None else f"`{show(tensor.shape)}`"
    return [f"`{tensor.name}`" + " (optional)" * tensor.optional, types, shape, tensor.doc]


def _attribute(attribute: Attribute) -> list[str]:
    default = "required" if attribute.required else "optional" if attribute.default is None else attribute.default
    return [f"`{attribute.name}`", attribute.allowed, str(default), attribute.doc]


def _example(op: Operator) -> str:
    case = op.part("cases").CASES[0]

    def text(value: object) -> str:
        return str(np.round(np.asarray(value) * 1, 4).astype(str).tolist()).replace("'", "")

    lines = [f"{name} = {text(array)}" for name, array in case.inputs.items()]
    lines += [f"{name} = {value}" for name, value in case.attrs.items()]
    lines += [f"-> {name} = {text(value)}" for name, value in case.expected.items()]
    return "\n".join(["```text", *lines, "```"])


def section(op: Operator) -> str:
    parts = [f"## {op.name}", op.doc, _table(["Input", "Type", "Shape", "Meaning"], map(_tensor, op.inputs))]
    if op.attributes:
        parts.append(_table(["Attribute", "Values", "Default", "Meaning"], map(_attribute, op.attributes)))
    parts += [
        _table(["Output", "Type", "Shape", "Meaning"], map(_tensor, op.outputs)),
        f"**Upstream, and the differences.** {op.upstream}",
        f"Since opset {op.since}. On arrays: `onnx_bev.functional.{op.function_name}`. Example:",
        _example(op),
    ]
    return "\n\n".join(parts)


def page() -> str:
    ops = operators().values()
    index = _table(["Operator", "What it does"], ([f"[{op.name}](#{op.name.lower()})", summary(op)] for op in ops))
    return "\n\n".join([_PREAMBLE.rstrip(), index, *map(section, ops)])


if __name__ == "__main__":
    print(page())
