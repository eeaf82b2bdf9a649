"""The operator reference, as Markdown, from the specs.

`python -m onnx_bev._cli.manual` writes docs/operators.md, and the table in docs/importing.md.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from onnx_bev._opdef import DOMAIN, Attribute, Operator, TensorSpec
from onnx_bev._opdef.shapes import show
from onnx_bev._ops.registry import OPSET, operators

_TABLE_START = "<!-- Generated from onnx_bev/_passes/foreign by `make docs`. -->"
_TABLE_END = "<!-- End of the generated table. -->"
_PREAMBLE = f"""\
# Operators

<!-- Generated from onnx_bev/_ops/*/spec.py by `make docs`. -->

The domain is `{DOMAIN}`, opset {OPSET}. `onnx-bev ops NAME` prints one section of this page.
[Terms](terms.md) explains words such as ranks, frame and site.

For every operator:

- Empty inputs are valid and give the natural zero or empty result, unless the operator says
  otherwise.
- An index out of range, a negative count, or counts that do not add up is an `InputError`.
- On one machine, results are the same bit for bit from run to run and for any number of threads.
- Comparisons that decide an integer result are made in float32, in the order written, with no
  fused multiply-add and no reciprocal, unless the operator says otherwise. float16 is widened to
  float32 first.
- An output of more than 2^31 elements is refused before anything is allocated.
- `to_float16` keeps everything that feeds an input marked "position" in float32.
- Tensors with the same type letter share one element type. Bool attributes are INT 0 or 1.
"""


def summary(op: Operator) -> str:
    return op.doc.partition("\n")[0]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _tensor_row(spec: TensorSpec) -> list[str]:
    name = f"`{spec.name}` (optional)" if spec.optional else f"`{spec.name}`"
    types = f"{spec.types.name}: {spec.types}" if len(spec.types.dtypes) > 1 else str(spec.types)
    shape = "" if spec.shape is None else f"`{show(spec.shape)}`"
    return [name, types, shape, f"{spec.doc} (position)" if spec.position else spec.doc]


def _attribute_row(attribute: Attribute) -> list[str]:
    if attribute.default is not None:
        default = str(attribute.default)
    else:
        default = "required" if attribute.required else "optional"
    return [f"`{attribute.name}`", attribute.allowed, default, attribute.doc]


def _array_text(value: object) -> str:
    numbers = np.asarray(value) * 1  # bools become 0 and 1
    # Going through NumPy's strings keeps a float32 short: 0.1, not 0.10000000149011612.
    return str(np.round(numbers, 4).astype(str).tolist()).replace("'", "")


def _example(op: Operator) -> str:
    case = op.part("cases").CASES[0]
    lines = [f"{name} = {_array_text(array)}" for name, array in case.inputs.items()]
    lines += [f"{name} = {value}" for name, value in case.attrs.items()]
    lines += [f"-> {name} = {_array_text(value)}" for name, value in case.expected.items()]
    return "\n".join(["```text", *lines, "```"])


def section(op: Operator) -> str:
    parts = [f"## {op.name}", op.doc]
    parts.append(table(["Input", "Type", "Shape", "Meaning"], map(_tensor_row, op.inputs)))
    if op.attributes:
        header = ["Attribute", "Values", "Default", "Meaning"]
        parts.append(table(header, map(_attribute_row, op.attributes)))
    parts += [
        table(["Output", "Type", "Shape", "Meaning"], map(_tensor_row, op.outputs)),
        f"**Upstream, and the differences.** {op.upstream}",
        f"Since opset {op.since}. On arrays: `onnx_bev.functional.{op.function_name}`. Example:",
        _example(op),
    ]
    return "\n\n".join(parts)


def page() -> str:
    ops = operators().values()
    rows = [[f"[{op.name}](#{op.name.lower()})", summary(op)] for op in ops]
    index = table(["Operator", "What it does"], rows)
    return "\n\n".join([_PREAMBLE.rstrip(), index, *map(section, ops)])


def foreign_table() -> str:
    """The nodes that `convert` knows."""
    from onnx_bev._passes.foreign.table import ALL

    rows = (
        [item.exporter, ", ".join(f"`{name}`" for name in item.names), item.target, str(item.opset)]
        for item in ALL
    )
    return table(["Exporter", "Node", "Becomes", "Least opset"], rows)


def with_foreign_table(text: str) -> str:
    """A page with what stands between its two markers made afresh."""
    before, start, rest = text.partition(_TABLE_START)
    _, end, after = rest.partition(_TABLE_END)
    return f"{before}{start}\n{foreign_table()}\n{end}{after}"


if __name__ == "__main__":
    Path("docs/operators.md").write_text(page() + "\n", "utf-8")
    importing = Path("docs/importing.md")
    importing.write_text(with_foreign_table(importing.read_text("utf-8")), "utf-8")
