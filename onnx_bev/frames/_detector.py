"""An exported detector, from a frame to its objects."""

from __future__ import annotations

import logging
import math
import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from onnx_bev._detector_info import DetectorInfo, damaged
from onnx_bev._errors import InputError, ModelError
from onnx_bev._opdef import Array
from onnx_bev.frames._cameras.memory import Memory
from onnx_bev.frames._cameras.results import as_occupancy
from onnx_bev.frames._detections import Detections
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._outputs import BoxOutputs, as_detections, with_min_score
from onnx_bev.frames._pickling import model_bytes, options_from, settings_of
from onnx_bev.frames._points.formulas import parse_arguments
from onnx_bev.frames._points.preparing import prepare_points
from onnx_bev.frames._sessions import detector_model, run_by_name

if TYPE_CHECKING:
    import onnxruntime

    from onnx_bev._passes.files.reading import Source

_log = logging.getLogger("onnx_bev")


class Detector:
    """A file from `onnx-bev export`, with the checks of `onnx-bev run`. It needs no PyTorch.

    Its `classes` lists the name for each label, its `columns` the names of the points' columns, and
    its `cameras` the names of the cameras that it takes.

    One that remembers the frame before must get its frames in order, from one thread. It forgets at
    a new scene, after a gap of two seconds, and at a frame that is no later than the last.

    It can be pickled. The copy holds the model itself and needs no file. Of `sess_options` it keeps
    the numbers of threads, the execution mode, and the levels of optimisation and of logging.

    Args:
        model: A path, bytes or a ModelProto.
        sess_options: As for `InferenceSession`.
        providers: As for `InferenceSession`.

    Raises:
        ModelError: The model cannot be opened, is no detector, or has damaged metadata.
    """

    def __init__(
        self,
        model: Source,
        sess_options: onnxruntime.SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
    ) -> None:
        from onnx_bev._runtime.session import InferenceSession  # slow, and no reader needs it

        self._session = InferenceSession(model, sess_options, providers)
        described = detector_model(self._session)
        outputs = {meta.name for meta in self._session.get_outputs()}
        if described is None or outputs != _outputs_of(described.info):
            raise ModelError(
                "the model is not a detector from `onnx-bev export`; open it with "
                "onnx_bev.InferenceSession"
            )
        info = described.info
        if info.box_z is None and info.occupancy is None:
            raise damaged("it does not say where a box's z is")
        self._model = described
        self._opened_with = model_bytes(model), settings_of(sess_options), providers
        self.classes = [info.classes[own] for own in sorted(info.classes)]
        self.columns = [column.name for column in info.columns]
        self.cameras = list(info.rig.cameras) if info.rig else []
        self._memory = Memory(info.state)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._opened_with

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        model, settings, providers = state
        Detector.__init__(self, model, options_from(settings), providers)

    def __call__(
        self,
        frame: Frame | ArrayLike,
        *,
        min_score: float | None = None,
        columns: int | None = None,
        fields: str | None = None,
    ) -> Any:
        """Find the objects in a frame.

        It warns of a frame outside the grid, and of points that it leaves out although they have a
        position. The logger `onnx_bev` gets notes on how the points were read, at the level INFO.

        Args:
            frame: A `Frame`, or its points alone, as they are on disk.
            min_score: Leave out the boxes with a lower score.
            columns: The width of points without names, which is then not questioned. Columns
                beyond the detector's are dropped.
            fields: How to make each of the detector's columns, such as "x,y,z,intensity/255,0".
                Their ranges are then not questioned.

        Returns:
            The `Detections`, or an occupancy network's `Occupancy`.

        Raises:
            InputError: The frame does not fit the detector. The message ends in the arguments that
                mend its points, if any can.
        """
        if min_score is not None and not _is_finite_number(min_score):
            raise InputError(f"'min_score' is {min_score!r}, expected a finite number")
        frame = frame if isinstance(frame, Frame) else Frame(frame)
        inputs = self._model.inputs_besides_points(frame) | self._memory.recall(frame)
        if self._model.point_input is not None:
            inputs[self._model.input_name] = self._prepare(frame, columns, fields)
        outputs = self._memory.keep(frame, run_by_name(self._session, inputs))
        outputs = with_min_score(outputs, min_score)
        if self._model.info.occupancy is not None:
            return as_occupancy(outputs["occupancy"], self._model.info, frame)
        return self._detections(outputs)

    def reset(self) -> None:
        """Forget the frame before, as at a new scene."""
        self._memory.forget()

    def points(
        self, frame: Frame | ArrayLike, *, columns: int | None = None, fields: str | None = None
    ) -> Array:
        """The points that the network gets for a frame: in its columns, cropped and joined.

        Args:
            frame: As for a call.
            columns: As for a call.
            fields: As for a call.

        Returns:
            float32 `[N, C]`.
        """
        return self._prepare(frame, columns, fields)

    def _prepare(self, frame: Frame | ArrayLike, columns: int | None, fields: str | None) -> Array:
        if self._model.point_input is None:
            raise InputError("the detector takes no points")
        formulas = parse_arguments(columns, fields)
        frame = frame if isinstance(frame, Frame) else Frame(frame)
        prepared = prepare_points(frame, self._model.point_input, columns, formulas)
        for line in prepared.notes:
            _log.info("%s: %s", frame.path or "the frame", line)
        for line in prepared.warnings:
            warnings.warn(f"{frame.path or 'the frame'}: {line}", stacklevel=3)
        return prepared.points

    def _detections(self, outputs: Mapping[str, Array]) -> Detections:
        info = self._model.info
        if unknown := set(outputs["labels"].tolist()) - info.classes.keys():
            raise damaged(f"it has no class for the label {min(unknown)}")
        return as_detections(BoxOutputs.around("boxes", outputs["boxes"], outputs), info)


def _outputs_of(info: DetectorInfo) -> set[str]:
    results = {"occupancy"} if info.occupancy else {"boxes", "scores", "labels"}
    return results.union(info.state.values())


def _is_finite_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)
