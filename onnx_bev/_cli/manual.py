"""An operator's section of the reference, as Markdown, from its spec."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from onnx_bev._opdef import Attribute, Operator, TensorSpec
from onnx_bev._opdef.shapes import show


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


def _first_paragraph(text: str | None) -> str:
    return (text or "").partition("\n\n")[0]


def section(op: Operator) -> str:
    parts = [f"## {op.name}", op.doc]
    parts.append(table(["Input", "Type", "Shape", "Meaning"], map(_tensor_row, op.inputs)))
    if op.attributes:
        header = ["Attribute", "Values", "Default", "Meaning"]
        parts.append(table(header, map(_attribute_row, op.attributes)))
    parts += [
        table(["Output", "Type", "Shape", "Meaning"], map(_tensor_row, op.outputs)),
        f"**Upstream, and the differences.** {op.upstream}",
        f"**[Lowered](deploying.md) as.** {_first_paragraph(op.part('lowering').__doc__)}",
        f"Since opset {op.since}. On arrays: `onnx_bev.functional.{op.array_function}`. Example:",
        _example(op),
    ]
    return "\n\n".join(parts)
