"""The SessionOptions with which a session opens. The user's own are left as they were."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnxruntime import ExecutionMode, SessionOptions

from onnx_bev._compute.threads import on_fork
from onnx_bev._errors import Error
from onnx_bev._extension import Opdef, get_library_path
from onnx_bev._passes.resolving.unknown import NodeKind, knows, native_session_class
from onnx_bev._runtime import bridge
from onnx_bev._runtime.empty_road.node import SPARSE_LAYERS

_SPINNING = "session.intra_op.allow_spinning"
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_EXTENSION_OP = NodeKind("ai.onnx.contrib", "NegPos", 1)
_EMPTY_MODEL = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 18]> g (float x) => (float y) { y = Identity(x) }'
).SerializeToString()

_lock = threading.RLock()
"""Held while the user's options differ from what the user set."""
_python_op_counts: weakref.WeakKeyDictionary[SessionOptions, int] = weakref.WeakKeyDictionary()
"""The user's options into which we loaded the extension, with `_others_python_ops` at that time."""


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


on_fork(_new_lock)


@dataclass(frozen=True)
class Needs:
    """What a model asks of its options."""

    extension: bool = False
    kernels: frozenset[NodeKind] = frozenset()
    """The bridge nodes that stand for its nodes of ours."""
    users_library: bool = False
    """Whether it has a node that only a library in the user's options has."""
    data_folder: Path | None = None

    @property
    def skips_road(self) -> bool:
        """Whether the model has layers that were made to skip the empty road."""
        operators = {bridge.operator_behind(kind.op_type) for kind in self.kernels}
        return SPARSE_LAYERS.full_name in operators

    @property
    def own_options(self) -> bool:
        """Whether the user's options will not do as they are."""
        return self.extension or self.data_folder is not None


def _entry(options: SessionOptions, key: str) -> str:
    try:
        return options.get_session_config_entry(key)
    except RuntimeError:
        return ""


def has_data_folder(options: SessionOptions | None) -> bool:
    with _lock:
        return options is not None and bool(_entry(options, _DATA_FOLDER))


@contextlib.contextmanager
def without_profiling(options: SessionOptions) -> Iterator[SessionOptions]:
    """For loading a model of our own, which would leave an empty profile behind."""
    with _lock:
        profiling, options.enable_profiling = options.enable_profiling, False
        try:
            yield options
        finally:
            options.enable_profiling = profiling


def copy(options: SessionOptions | None) -> SessionOptions:
    """A copy with every setting and weight, but without providers or libraries of operators.

    onnxruntime makes one only for a session, which here is loaded and never initialised.
    """
    if options is None:
        return SessionOptions()
    with without_profiling(options):
        result = native_session_class()(options, _EMPTY_MODEL, False, False).session_options
    result.enable_profiling = options.enable_profiling
    return result


def tuned(given: SessionOptions | None, needs: Needs) -> SessionOptions:
    """A copy with what our kernels prefer. It is safe to open other models with."""
    options = copy(given)
    if needs.kernels and not _entry(options, _SPINNING):
        # onnxruntime's idle workers would spin on the cores that the kernels' threads need.
        options.add_session_config_entry(_SPINNING, "0")
    return options


@contextlib.contextmanager
def prepared(given: SessionOptions | None, needs: Needs) -> Iterator[SessionOptions]:
    """Options with which to open a session inside the block."""
    if given is not None and (needs.users_library or given.has_providers()):
        with _lock:  # a copy would lose those, so these options must serve
            if needs.extension:
                _load_extension_once(given, needs)
            with _adjusted(given, needs):
                yield given
        return
    options = tuned(given, needs)
    if needs.extension:
        options.register_custom_ops_library(get_library_path())
    yield set_for(options, needs)


def set_for(options: SessionOptions, needs: Needs) -> SessionOptions:
    """Change options, so that they suit one model alone."""
    if needs.kernels:
        options.execution_mode = ExecutionMode.ORT_SEQUENTIAL  # see `runs`
    if needs.skips_road:
        # An If's branch would get a block of its own from the second run on, beside the memory
        # that its first run took: 200 MB more for PointPillars' dense layers, and no faster.
        options.enable_mem_pattern = False
    if needs.data_folder:
        options.add_session_config_entry(_DATA_FOLDER, str(needs.data_folder))
    return options


@contextlib.contextmanager
def _adjusted(options: SessionOptions, needs: Needs) -> Iterator[None]:
    mode, has_pattern = options.execution_mode, options.enable_mem_pattern
    try:
        set_for(options, needs)
        yield
    finally:
        options.execution_mode, options.enable_mem_pattern = mode, has_pattern
        if needs.data_folder:  # an entry cannot be removed, but an empty one counts as unset
            options.add_session_config_entry(_DATA_FOLDER, "")


def _others_python_ops() -> int:
    """How many Python ops the extension has, without ours, whose domains never grow."""
    return len(Opdef._odlist) - len(bridge.python_ops)


def _load_extension_once(options: SessionOptions, needs: Needs) -> None:
    """Loading it a second time would break every later session with these options."""
    too_old = Error(
        "a Python operator was registered after these SessionOptions were first used; make new ones"
    )
    python_ops = _others_python_ops()
    # The options point into a list of ops that has since moved, so using them would segfault.
    if _python_op_counts.get(options, python_ops) != python_ops:
        raise too_old
    with without_profiling(options):
        has_extension = knows(options, _EXTENSION_OP)
        has_bridge = all(knows(options, kind) for kind in needs.kernels)
    if not has_extension:
        options.register_custom_ops_library(get_library_path())
        _python_op_counts[options] = python_ops
    elif not has_bridge and options in _python_op_counts:
        raise too_old
    elif not has_bridge:
        raise Error(
            "these SessionOptions loaded onnxruntime-extensions before onnx_bev added its "
            "operators; leave out that register_custom_ops_library call, since onnx_bev makes it"
        )
