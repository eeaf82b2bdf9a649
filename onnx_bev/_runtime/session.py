"""The session."""

from __future__ import annotations

import functools
import re
import sys
import warnings
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import onnxruntime

from onnx_bev._compute.threads import Pool
from onnx_bev._errors import CheckFailed, ModelError, raise_problems
from onnx_bev._passes.files.loading import from_proto
from onnx_bev._passes.files.reading import Source, read_proto
from onnx_bev._passes.resolving.unknown import is_about_unknown_node, unrunnable_nodes
from onnx_bev._private_names import NameIsGone, private
from onnx_bev._runtime import bridge, feeds, lifecycle, options, runs
from onnx_bev._runtime.empty_road import applying as empty_road
from onnx_bev._runtime.opening import plan_opening
from onnx_bev._tracing import REFUSAL

_async_pool = Pool("onnx_bev-async")
_CUSTOM_NODES = "Running a model with custom nodes"
_FAILED_CHECK = re.compile(f"{REFUSAL}(.*?)' Status Message")
"""How onnxruntime names a node from `Trace.require` that has failed."""


class _Kernels:
    """Keeps a session's kernels alive, for as long as the session or any copy of it lives."""

    def __init__(self) -> None:
        self.handles: list[int] = []
        weakref.finalize(self, bridge.release, self.handles).atexit = False


class InferenceSession(onnxruntime.InferenceSession):
    """An `onnxruntime.InferenceSession` that also runs our nodes, and those that `convert` knows.

    A model that has neither goes to onnxruntime as it is.

    Args:
        path_or_bytes: The model: a path, bytes or a ModelProto.
        sess_options: As in onnxruntime. Our kernels use up to `intra_op_num_threads` threads.
        providers: As in onnxruntime. Our nodes run on the CPU whatever they are.
        provider_options: As in onnxruntime.
        **kwargs: As in onnxruntime.

    Raises:
        ModelError: The model cannot be opened. Every problem of our nodes is listed.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: onnxruntime.SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._bev_kernels = _Kernels()
        handles = self._bev_kernels.handles
        skips_road = empty_road.is_wanted(sess_options, providers)
        opening = plan_opening(path_or_bytes, sess_options, handles, skips_road)
        self._bev_needs = opening.needs
        if opening.needs.own_options:  # onnxruntime would not call our override
            private("onnxruntime:InferenceSession._create_inference_session", _CUSTOM_NODES)
        if handles and sess_options and sess_options.optimized_model_filepath:
            message = "the optimised model holds private nodes: read it, but do not run it"
            warnings.warn(message, stacklevel=2)
        try:
            super().__init__(opening.model, sess_options, providers, provider_options, **kwargs)
        except Exception as error:
            if not _is_about_the_model(error):
                raise
            raise opening.unreadable or _refusal(path_or_bytes, error) from None
        inputs = self.get_inputs()
        self._bev_required = [item.name for item in inputs if not item.type.startswith("optional")]
        lifecycle.sessions.add(self)

    def __copy__(self) -> InferenceSession:
        """A copy shares onnxruntime's native session, so a forked child must not free it either."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        lifecycle.sessions.add(twin)
        return twin

    def _create_inference_session(self, providers: Any, *args: Any, **kwargs: Any) -> None:
        """onnxruntime calls this to open the session, and again when its providers change."""
        needs = self._bev_needs
        if not needs.own_options:
            super()._create_inference_session(providers, *args, **kwargs)
            return
        for name in ("_sess_options", "_sess_options_initial", "_model_bytes"):
            if not hasattr(self, name):
                raise NameIsGone(f"onnxruntime:InferenceSession.{name}", _CUSTOM_NODES)
        if needs.skips_road and not empty_road.is_cpu_only(providers):
            self._model_bytes: bytes = empty_road.undone(self._model_bytes)
        given = self._sess_options_initial
        with options.prepared(given, needs) as prepared:
            self._sess_options = prepared
            super()._create_inference_session(providers, *args, **kwargs)
        # `get_session_options` returns these, and they may be used for another model.
        self._sess_options = options.tuned(given, needs)

    def _bev_run(
        self, run: Callable[[Any], Any], given: Collection[str] | None, run_options: Any
    ) -> Any:
        """Call `run(run_options)`, which has values for the `given` inputs, if those are known."""
        try:
            if not self._bev_needs.extension:
                return run(run_options)
            if given is not None:
                feeds.require(self._bev_required, given)
            return runs.guarded(run, run_options, cpu_only=len(self.get_providers()) == 1)
        except Exception as error:  # onnxruntime's errors share no base class
            if refusal := _FAILED_CHECK.search(str(error)):
                raise CheckFailed(refusal[1]) from None
            raise

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> Any:
        """Compute outputs from arrays.

        Args:
            output_names: The outputs to compute, or None for all.
            input_feed: The inputs by name.
            run_options: An `onnxruntime.RunOptions`.

        Returns:
            A list of the outputs.

        Raises:
            InputError: One of our nodes met a bad value, or a check in the file failed. The
                session stays usable.
        """
        run = functools.partial(super().run, output_names, input_feed)
        return self._bev_run(run, feeds.with_values(input_feed), run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> Any:
        """Like `run`, from and to OrtValues."""
        run = functools.partial(super().run_with_ort_values, output_names, input_dict_ort_values)
        return self._bev_run(run, feeds.with_values(input_dict_ort_values), run_options)

    def io_binding(self) -> onnxruntime.IOBinding:
        """A new binding, for `run_with_iobinding`."""
        return feeds.Binding(self) if self._bev_needs.extension else super().io_binding()

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        """Like `run`, on the inputs and outputs of an `io_binding()`."""
        run = functools.partial(super().run_with_iobinding, iobinding)
        self._bev_run(run, feeds.bound_names(iobinding), run_options)

    def run_with_ortvaluevector(
        self,
        run_options: Any,
        feed_names: Any,
        feeds: Any,
        fetch_names: Any,
        fetches: Any,
        fetch_devices: Any,
    ) -> None:
        """Like `run`, on OrtValueVectors."""
        stock_run = super().run_with_ortvaluevector

        def run(own_options: Any) -> None:
            stock_run(own_options, feed_names, feeds, fetch_names, fetches, fetch_devices)

        self._bev_run(run, feed_names, run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Like `run`, on another thread, which then calls `callback(results, user_data, error)`.

        That thread is Python's. onnxruntime's own would abort the process if the callback raised,
        or if the interpreter exited first.
        """
        feed = dict(input_feed)
        private("onnxruntime:InferenceSession._validate_input", "run_async")(self, list(feed))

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


def _is_about_the_model(error: Exception) -> bool:
    """A TypeError, say, is about the arguments. A message with a damaged name cannot be decoded."""
    from_the_runtime = type(error).__module__.startswith(("onnxruntime", "google.protobuf"))
    return from_the_runtime or isinstance(error, UnicodeError)


def _refusal(source: Source, error: Exception) -> ModelError:
    """Say why onnxruntime failed. A provider may add operators, so only now is a node unknown."""
    if is_about_unknown_node(error):
        raise_problems(unrunnable_nodes(from_proto(read_proto(source), source).model))
    return ModelError(f"onnxruntime cannot open the model: {error}")
