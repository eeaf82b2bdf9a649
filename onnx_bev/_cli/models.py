"""Writing a transformed model."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path

import onnx

from onnx_bev._cli.files import staged
from onnx_bev._passes.loading import load


def transform(function: Callable[[Path], onnx.ModelProto], source: Path, target: Path) -> str:
    """Save `function(source)`, with external data if the source has any; return a line that says so."""
    result = function(source)
    external = load(source).files is not None
    # An existing data file may belong to another model, or to the old target until it is replaced.
    names = (
        f"{target.resolve().name}{f'.{number}' if number else ''}.data"
        for number in itertools.count()
    )
    data = next(
        name
        for name in names
        if not (target.resolve().with_name(name).exists() or Path(name).exists())
    )
    with staged(target) as path:
        onnx.save(result, path, save_as_external_data=external, location=data)
        external = path.with_name(data).exists()
    return f"wrote {target}" + (f" and {data}" if external else "")
