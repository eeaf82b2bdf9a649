"""`--plugin`: running a file that defines operators. Only the command line ever names one."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
import traceback
from pathlib import Path

from onnx_bev._errors import Error


def load(path: Path) -> None:
    """Import a file, which may import those beside it."""
    if not path.is_file():
        raise Error(f"the plugin {path} is not a file")
    file = str(path.resolve())
    sys.path.append(str(path.resolve().parent))
    # Not under the file's own name, which a library may have.
    loader = importlib.machinery.SourceFileLoader(f"_onnx_bev_plugin_{path.stem}", file)
    spec = importlib.util.spec_from_file_location(loader.name, file, loader=loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    try:
        # `exec_module` would leave a __pycache__ among the user's files.
        exec(loader.source_to_code(path.read_bytes(), file), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == file]
        where = f"{path}{lines[-1] if lines else ''}"
        raise Error(f"the plugin {where} failed: {type(error).__name__}: {error}") from None
