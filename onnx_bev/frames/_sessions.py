"""What a session tells of its model, and running it. `Detector` and the command share these."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from onnx_bev._detector_info import DetectorInfo, damaged
from onnx_bev._errors import Error
from onnx_bev._opdef import Array
from onnx_bev.frames._cameras.motion import can_bus_input
from onnx_bev.frames._cameras.rig import camera_inputs
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._points.preparing import PointInput

_WAYMO_NOTE_OF_0789614 = "takes points as WaymoDataset gives them"


class DetectorModel(NamedTuple):
    info: DetectorInfo
    input_name: str
    """That of the points, or of the images if it takes no points."""
    point_input: PointInput | None
    no_state: Mapping[str, Array]
    """The state inputs of a scene's first frame."""

    def inputs_besides_points(self, frame: Frame) -> dict[str, Array]:
        """Those for the cameras, as at the start of a scene."""
        rig = self.info.rig
        if rig is None:
            return {}
        motion = {"can_bus": can_bus_input(frame)} if rig.takes_can_bus else {}
        return {**camera_inputs(frame, rig), **motion, **self.no_state}


def _no_state(session: Any, info: DetectorInfo) -> dict[str, Array]:
    inputs = {item.name: item for item in session.get_inputs()}
    outputs = {item.name for item in session.get_outputs()}
    if not (info.state.keys() <= inputs.keys() and outputs.issuperset(info.state.values())):
        raise damaged("its state is not among the model's inputs and outputs")
    return {
        name: np.zeros(inputs[name].shape, "f8" if "double" in inputs[name].type else "f4")
        for name in info.state
    }


def detector_model(session: Any) -> DetectorModel | None:
    """None for a model without a detector's metadata.

    Raises:
        ModelError: The metadata is damaged, or does not fit the model's inputs.
    """
    meta = session.get_modelmeta()
    info = DetectorInfo.from_metadata(meta.custom_metadata_map)
    if info is None:
        return None
    width, no_state = len(info.columns), _no_state(session, info)
    if not width:
        return DetectorModel(info, "images", None, no_state)
    names = [item.name for item in session.get_inputs() if item.shape[1:][-1:] == [width]]
    if not names:
        raise damaged(f"it names {width} columns, and no input has as many")
    needs_tanh = info.data_set is None and _WAYMO_NOTE_OF_0789614 in meta.description
    point_input = PointInput(width, info.point_format, info.columns, needs_tanh and width > 3)
    return DetectorModel(info, "points" if "points" in names else names[0], point_input, no_state)


def run_by_name(session: Any, feed: Mapping[str, Array]) -> dict[str, Any]:
    """All the outputs, by name."""
    try:
        outputs = session.run(None, feed)
    except Error:
        raise
    except Exception as error:  # onnxruntime's errors share no base class
        raise Error(f"the run failed: {error}") from None
    return dict(zip((meta.name for meta in session.get_outputs()), outputs, strict=True))
