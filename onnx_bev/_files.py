"""Writing files atomically, and never over one that is being read."""

from __future__ import annotations

import atexit
import contextlib
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import FrameType

from onnx_bev._errors import Error

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

_scratch_folders: set[Path] = set()


def real_path(path: Path) -> Path:
    """`path` with links followed. Unlike `Path.resolve`, it does not raise for a loop of them."""
    return Path(os.path.realpath(path))


def refuse_replacing(outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    """Raise an Error if an output is one of the inputs or another output, under any name.

    `inputs` is not touched unless an output exists, so it may be a generator that is slow.
    """
    by_real_path: dict[Path, Path] = {}
    for output in outputs:
        if other := by_real_path.get(real_path(output)):
            raise Error(f"{other} and {output} are the same file; choose another name for one")
        by_real_path[real_path(output)] = output
    existing = {identity: output for output in outputs if (identity := _identity(output))}
    for path in inputs if existing else ():
        if (identity := _identity(path)) in existing:
            raise Error(
                f"writing {existing[identity]} would replace the input {path}; choose another name"
            )


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for all names of one file. None if there is no file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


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
        with _cleaning_up_on_signals(), _scratch_folder(path.parent) as folder:
            yield folder / path.name
            for file in sorted(folder.iterdir(), key=lambda file: file.name == path.name):
                if path.exists():
                    shutil.copymode(path, file)
                os.replace(file, path.with_name(file.name))
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None


@contextlib.contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """It is on record for longer than it exists, so that no interruption can leave it behind."""
    folder = parent / f".onnx-bev-{secrets.token_hex(6)}"
    _scratch_folders.add(folder)
    try:
        folder.mkdir(0o700)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _scratch_folders.discard(folder)


@contextlib.contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP end Python without running any `finally`. An existing handler stays."""
    may_set_handlers = threading.current_thread() is threading.main_thread()
    unhandled = [
        number
        for number in _ENDING_SIGNALS
        if may_set_handlers and signal.getsignal(number) == signal.SIG_DFL
    ]
    try:
        for number in unhandled:
            signal.signal(number, _clean_up_and_end)
        yield
    finally:
        for number in unhandled:
            if signal.getsignal(number) is _clean_up_and_end:
                signal.signal(number, signal.SIG_DFL)


def _clean_up_and_end(number: int, frame: FrameType | None) -> None:
    _remove_scratch_folders()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process does not end by an unhandled signal


@atexit.register
def _remove_scratch_folders() -> None:
    for folder in _scratch_folders.copy():
        shutil.rmtree(folder, ignore_errors=True)


if hasattr(os, "register_at_fork"):  # the folders are the parent's to remove
    os.register_at_fork(after_in_child=_scratch_folders.clear)
