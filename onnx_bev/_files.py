"""Writing files atomically."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from onnx_bev._errors import Error


def real_path(path: Path) -> Path:
    """`path` with links followed. Unlike `Path.resolve`, it does not raise for a loop of them."""
    return Path(os.path.realpath(path))


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a path in a scratch folder; on success, move what was written there next to `path`.

    The file itself moves last, so it never refers to a companion that is not yet in place. If it
    replaces a file, it and its companions get that file's permissions.
    """
    path = real_path(path)
    if os.path.lexists(path) and not os.path.isfile(path):
        raise Error(f"cannot write {path}: it is not a regular file")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".onnx-bev-") as folder:
            yield Path(folder, path.name)
            for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == path.name):
                if path.exists():
                    shutil.copymode(path, file)
                os.replace(file, path.with_name(file.name))
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None
