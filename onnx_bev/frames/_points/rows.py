"""Cutting the values of a `.bin` file into rows."""

from __future__ import annotations

from pathlib import Path

from onnx_bev._detector_info import PointFormat
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._advice import NeedsArguments, NeedsWidth
from onnx_bev.frames._points import layouts
from onnx_bev.frames._points.widths import likely_width

_NUSCENES_WIDTH = 5
_USUAL_WIDTHS = (4, 5, 6, 3)


def cut_as_told(values: Array, columns: int) -> Array:
    if len(values) % columns:
        raise _does_not_divide(values, columns)
    return values.reshape(-1, columns)


def cut_as_likely(
    values: Array, wanted: int, path: Path | None, point_format: PointFormat | None
) -> Array:
    """Rows of the model's `wanted` columns, unless the file's name or its flag tells another width.

    Raises:
        NeedsArguments: The values show that they have another width.
    """
    if point_format and len(values) % layouts.WAYMO_WIDTH == 0:
        rows = values.reshape(-1, layouts.WAYMO_WIDTH)
        if layouts.has_waymo_flag(rows, point_format):
            return rows
    is_nuscenes = path is not None and path.name.lower().endswith(".pcd.bin")
    assumed = _NUSCENES_WIDTH if is_nuscenes else wanted
    if len(values) % assumed == 0 and (likely := likely_width(values, assumed)) != assumed:
        problem = f"its values look like {likely} columns, not {assumed}"
        raise NeedsWidth(problem, "To read it so, pass", likely)
    return cut_as_told(values, assumed)


def refuse_wrong_cut(rows: Array) -> None:
    """Refuse rows that a caller cut from a file of another width, as `reshape(-1, 4)` can."""
    found = rows.shape[1]
    if (likely := likely_width(rows.ravel(), found)) != found:
        raise NeedsArguments(
            f"its values look like {likely} columns that were cut into rows of {found}",
            f"Cut them into rows of {likely}. If they are right as they are, pass",
            {"columns": found},
        )


def _does_not_divide(values: Array, width: int) -> InputError:
    problem = f"its {len(values)} values do not divide into rows of {width}"
    if (likely := likely_width(values, width)) != width:
        problem += f", and look like {likely} columns"
        return NeedsWidth(problem, "To read it so, pass", likely)
    for other in _USUAL_WIDTHS:
        if len(values) % other == 0:
            remedy = "Unless it is cut short, give its width (KITTI has 4, nuScenes 5), as in"
            return NeedsArguments(problem, remedy, {"columns": other})
    return InputError(f"{problem}; is it cut short?")
