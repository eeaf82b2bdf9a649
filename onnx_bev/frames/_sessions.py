"""What a session tells of its model, and running it. `Detector` and the command share these."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from onnx_bev._detector_info import DetectorInfo, damaged
from onnx_bev._errors import Error
from onnx_bev._opdef import Array
from onnx_bev.frames._points.preparing import PointInput

_WAYMO_NOTE_OF_0789614 = "takes points as WaymoDataset gives them"


class DetectorModel(NamedTuple):
    info: DetectorInfo
    input_name: str
    point_input: PointInput


def detector_model(session: Any) -> DetectorModel | None:
    """None for a model without a detector's metadata.

    Raises:
        ModelError: The metadata is damaged, or does not fit the model's inputs.
    """
    meta = session.get_modelmeta()
    info = DetectorInfo.from_metadata(meta.custom_metadata_map)
    if info is None:
        return None
    width = len(info.columns)
    names = [item.name for item in session.get_inputs() if item.shape[1:][-1:] == [width]]
    if not names:
        raise damaged(f"it names {width} columns, and no input has as many")
    needs_tanh = info.data_set is None and _WAYMO_NOTE_OF_0789614 in meta.description
    point_input = PointInput(width, info.point_format, info.columns, needs_tanh and width > 3)
    return DetectorModel(info, "points" if "points" in names else names[0], point_input)


def run_by_name(session: Any, feed: Mapping[str, Array]) -> dict[str, Any]:
    """All the outputs, by name."""
    try:
        outputs = session.run(None, feed)
    except Error:
        raise
    except Exception as error:  # onnxruntime's errors share no base class
        raise Error(f"the run failed: {error}") from None
    return dict(zip((meta.name for meta in session.get_outputs()), outputs, strict=True))
