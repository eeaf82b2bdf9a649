"""Write the generated pages and tables. `make docs` runs this."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from pathlib import Path

import onnx_bev.torch
from docs import build_api
from onnx_bev import DOMAIN, OPSET
from onnx_bev._cli import manual
from onnx_bev._ops.registry import operators
from onnx_bev._passes.foreign.table import ALL

_DOCS = Path(__file__).parent
_TABLE = re.compile(r"(<!-- Generated .* -->\n)(?s:.*?)(<!-- End of the generated table. -->)")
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


def _operator_page() -> str:
    ops = operators().values()
    rows = [[f"[{op.name}](#{op.name.lower()})", manual.summary(op)] for op in ops]
    index = manual.table(["Operator", "What it does"], rows)
    return "\n\n".join([_PREAMBLE.rstrip(), index, *map(manual.section, ops)]) + "\n"


def _foreign_table() -> str:
    """The nodes that `convert` knows."""
    rows = (
        [item.exporter, ", ".join(f"`{name}`" for name in item.names), item.target, str(item.opset)]
        for item in ALL
    )
    return manual.table(["Exporter", "Node", "Becomes", "Least opset"], rows)


def _function_table() -> str:
    """The PyTorch functions whose docstrings say what they export as."""
    rows = []
    for name in sorted(onnx_bev.torch.__all__):
        text = inspect.getdoc(getattr(onnx_bev.torch, name)) or ""
        if nodes := re.search(r"^It exports as (.*?)\.", text, re.M):
            has_gradient = "yes" if "Differentiable" in text else ""
            summary = text.partition("\n")[0].partition(" Differentiable")[0]
            rows.append([f"`{name}`", summary, nodes[1], has_gradient])
    return manual.table(["`onnx_bev.torch.`", "What it is", "Node", "Gradient"], rows)


def _with_table(name: str, table: Callable[[], str]) -> str:
    """A page with what stands between its two markers made afresh."""
    text = (_DOCS / name).read_text("utf-8")
    return _TABLE.sub(lambda found: f"{found[1]}{table()}\n{found[2]}", text)


def pages() -> dict[Path, str]:
    """What each page that is wholly or partly generated should hold."""
    return {
        _DOCS / "api.md": build_api.page(),
        _DOCS / "operators.md": _operator_page(),
        _DOCS / "upstream.md": _with_table("upstream.md", _foreign_table),
        _DOCS / "exporting.md": _with_table("exporting.md", _function_table),
    }


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content, "utf-8")
