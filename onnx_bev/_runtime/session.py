"""The session."""

from __future__ import annotations

import sys
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import onnxruntime
from onnx_ir.passes.common import NameFixPass

from onnx_bev._compute.buffers import Buffers
from onnx_bev._compute.context import Context
from onnx_bev._compute.threads import Pool
from onnx_bev._errors import ModelError, raise_problems
from onnx_bev._opdef import DOMAIN
from onnx_bev._passes.check import analyse
from onnx_bev._passes.constants import Constants
from onnx_bev._passes.loading import Source, load
from onnx_bev._passes.sites import PRIVATE_DOMAIN, unknown_nodes
from onnx_bev._runtime import bridge, lifecycle, options
from onnx_bev._runtime.rewrite import rewrite

_Stock = onnxruntime.InferenceSession
_async_pool = Pool("onnx_bev-async")


def _guarded(method: Callable[..., Any], *args: Any) -> Any:
    try:
        return lifecycle.protect(method, *args)
    except Exception as error:
        failure = bridge.claim(error)
        if failure is None:
            raise
    raise failure


class InferenceSession(onnxruntime.InferenceSession):
    """An `onnxruntime.InferenceSession` that also runs our nodes, and those that `convert` knows.

    The arguments and methods are onnxruntime's, and the model may also be a ModelProto. Kernels use up to
    `sess_options.intra_op_num_threads` threads.

    Raises:
        ModelError: The model cannot be opened. Problems of our nodes are all listed, as by `check_model`.
        InputError: From a run in which one of our nodes met a bad value. The session stays usable.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: onnxruntime.SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        loaded = load(path_or_bytes)
        model = loaded.model
        sites, problems = analyse(model)
        if problems:
            raise_problems(problems + unknown_nodes(model))
        self._bev_needs = (loaded.data_folder, bool(sites))
        self._bev_options = sess_options
        if sites:
            handles: list[int] = []
            weakref.finalize(self, bridge.release, handles).atexit = False
            model.opset_imports.setdefault("", 18)
            model.opset_imports[PRIVATE_DOMAIN] = 1
            constants, threads = (
                Constants(model),
                sess_options.intra_op_num_threads if sess_options else 0,
            )
            buffers = Buffers()
            for site in sites:
                handles.append(rewrite(model, site, constants, Context(threads, buffers)))
            NameFixPass()(model)
            if sess_options and sess_options.optimized_model_filepath:
                warnings.warn(
                    "the optimised model holds private nodes: read it, but do not run it",
                    stacklevel=2,
                )
        model.opset_imports.pop(DOMAIN, None)
        with options.prepared(sess_options, *self._bev_needs) as prepared:
            try:
                super().__init__(
                    ir.to_proto(model).SerializeToString(),
                    prepared,
                    providers,
                    provider_options,
                    **kwargs,
                )
            except Exception as error:
                if not type(error).__module__.startswith(("onnxruntime", "google.protobuf")):
                    raise  # about the arguments, not the model
                # The options may load other libraries, so unknown nodes count only once onnxruntime has failed.
                raise_problems(unknown_nodes(model) if "registered" in str(error).lower() else [])
                raise ModelError(f"onnxruntime cannot open the model: {error}") from None
        lifecycle.sessions.add(self)

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Reopen the session with other providers."""
        with options.prepared(self._bev_options, *self._bev_needs):
            super().set_providers(providers, provider_options)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> Any:
        """Compute the named outputs, or all of them."""
        return _guarded(_Stock.run, self, output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> Any:
        """Like `run`, from and to OrtValues."""
        return _guarded(
            _Stock.run_with_ort_values, self, output_names, input_dict_ort_values, run_options
        )

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        """Run on the inputs and outputs of an `io_binding()`."""
        _guarded(_Stock.run_with_iobinding, self, iobinding, run_options)

    def run_with_ortvaluevector(
        self,
        run_options: Any,
        feed_names: Any,
        feeds: Any,
        fetch_names: Any,
        fetches: Any,
        fetch_devices: Any,
    ) -> None:
        """Run on OrtValueVectors."""
        _guarded(
            _Stock.run_with_ortvaluevector,
            self,
            run_options,
            feed_names,
            feeds,
            fetch_names,
            fetches,
            fetch_devices,
        )

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Run on another thread, then call `callback(results, user_data, error_message)` there.

        That thread is Python's: onnxruntime's own would abort the process if the callback raised or the
        interpreter exited first.
        """
        feed = dict(input_feed)
        self._validate_input(list(feed))

        def work() -> None:
            try:
                results, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                results, message = [], f"{type(error).__name__}: {error}"
            try:
                callback(results, user_data, message)
            except Exception:
                sys.excepthook(*sys.exc_info())

        _async_pool.executor.submit(work)
