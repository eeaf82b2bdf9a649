"""A picture of a frame's results: a view from above, and below it the cameras' images."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from onnx_bev._array_files import WRITER
from onnx_bev._files import staged
from onnx_bev._opdef import Array
from onnx_bev.frames._cameras.results import in_lidar_frame
from onnx_bev.frames._detections import Detections
from onnx_bev.frames._frame import Camera, Frame
from onnx_bev.frames._geometry import moved
from onnx_bev.frames._occupancy import Occupancy
from onnx_bev.frames._writers.camera_view import CameraView
from onnx_bev.frames._writers.captions import INK, Colour, colour, drawable
from onnx_bev.frames._writers.scenery import Scenery, scenery_of
from onnx_bev.frames._writers.top_view import TopView

_SIDE = 1024
_LEAST_REACH = 1.0
_MOST_IN_LEGEND = 20
_MOST_CAPTIONS = 40
_POINT_INK = (150, 150, 150)
_FEW_POINTS = 3000
"""A radar gives a few hundred, which would be lost as single pixels."""
_AXES = "with x to the right and y up"


def draw(
    frame: Frame, found: Detections | Occupancy, points: ArrayLike | None = None
) -> Image.Image:
    """Draw a frame's results, as `onnx-bev run --picture` does; see docs/results.md.

    Args:
        frame: Its cameras and its labelled boxes are drawn too.
        found: Its boxes, or an occupancy grid.
        points: `[N, 3 or more]`, such as those of `Detector.points`. By default, the frame's own.

    Returns:
        An RGB image: a view from above of 1024 x 1024 pixels, and below it the cameras' images.
    """
    found = in_lidar_frame(found, frame) if isinstance(found, Detections) else found
    return draw_scenery(scenery_of(frame, points), found)


def draw_scenery(
    scenery: Scenery, found: Detections | Occupancy, grid_range: Sequence[float] | None = None
) -> Image.Image:
    """With a detector's `grid_range`, the view is of the points in that."""
    if isinstance(found, Occupancy):
        top = _grid_from_above(scenery, found)
        images = [_camera_view(camera, scenery).image for camera in scenery.cameras]
    else:
        top = _boxes_from_above(scenery, found, grid_range)
        images = [_boxes_in_camera(camera, scenery, found) for camera in scenery.cameras]
    top.scale_bar()
    return _page(top.image, images)


def write_picture(path: Path, picture: Image.Image) -> None:
    text = PngInfo()
    text.add_text("Software", WRITER)
    with staged(path) as temporary:
        picture.save(temporary, "PNG", pnginfo=text)


def _view_of(positions: Array, boxes: Array) -> TopView:
    """A view of nearly all the points and the boxes near them.

    Stray points and boxes are left out, since they would shrink the rest.
    """
    centres = boxes[np.isfinite(boxes[:, :2]).all(axis=1), :2].astype(np.float64)
    bulk = positions[:, :2] if len(positions) else np.vstack([centres, [0, 0]])
    least, greatest = np.percentile(bulk.astype(np.float64), (0.5, 99.5), axis=0)
    span = (greatest - least).max()
    is_near = ((centres > least - span) & (centres < greatest + span)).all(axis=1)
    shown = np.vstack([least, greatest, centres[is_near]])
    least, greatest = shown.min(axis=0), shown.max(axis=0)
    reach = max(0.55 * (greatest - least).max(), _LEAST_REACH)
    return TopView(_SIDE, reach, (least + greatest) / 2)


def _in_grid(positions: Array, grid_range: Sequence[float] | None) -> Array:
    """The positions that lie in the grid as seen from above, or all if none does."""
    if grid_range is None:
        return positions
    least, greatest = np.reshape(grid_range, (2, 3))[:, :2]
    is_inside = ((positions[:, :2] >= least) & (positions[:, :2] <= greatest)).all(axis=1)
    return positions[is_inside] if is_inside.any() else positions


def _boxes_from_above(
    scenery: Scenery, found: Detections, grid_range: Sequence[float] | None
) -> TopView:
    view = _view_of(_in_grid(scenery.positions, grid_range), found.boxes)
    view.plot(scenery.positions, _POINT_INK, 3 if len(scenery.positions) < _FEW_POINTS else 1)
    view.mark_lidar()
    legend: dict[str, Colour] = {f"{len(found)} boxes; {2 * view.reach:.0f} m across, {_AXES}": INK}
    if scenery.labelled is not None:
        view.outline(scenery.labelled.boxes)
        legend[f"in white: {len(scenery.labelled)} labelled boxes"] = INK
    view.mark(found.boxes, found.labels)
    counts = Counter(zip(found.labels.tolist(), found.names, strict=True))
    for (label, name), count in sorted(counts.most_common(_MOST_IN_LEGEND)):
        legend[f"{drawable(name)}: {count}"] = colour(label)
    view.captions.legend(legend)
    for box, text, ink in list(_best_first(found))[:_MOST_CAPTIONS]:
        view.caption(box, text, ink)
    return view


def _best_first(found: Detections) -> Iterator[tuple[Array, str, Colour]]:
    """Each box, with its caption and its colour."""
    for row in np.argsort(-found.scores, kind="stable"):
        score = f" {found.scores[row]:.2f}" if np.isfinite(found.scores[row]) else ""
        yield found.boxes[row], drawable(found.names[row]) + score, colour(int(found.labels[row]))


def _grid_from_above(scenery: Scenery, grid: Occupancy) -> TopView:
    """Each column of cells shows the class of its highest, the brighter the higher that is."""
    is_filled, layers = grid.cells != grid.free, grid.cells.shape[2]
    highest = layers - 1 - is_filled[:, :, ::-1].argmax(axis=2)
    classes = np.take_along_axis(grid.cells, highest[..., None], axis=2)[..., 0]
    has_any = is_filled.any(axis=2)
    brightness = has_any * (0.6 + 0.4 * (highest + 1) / layers)
    palette = np.array([colour(label) for label in range(len(grid.classes))])
    colours = palette[classes * has_any] * brightness[..., None]

    least, greatest = np.reshape(grid.extent, (2, 3))[:, :2]
    view = TopView(_SIDE, (greatest - least).max() / 2, (least + greatest) / 2)
    view.fill(colours.swapaxes(0, 1), least, greatest)
    lidar2grid = np.eye(4) if grid.lidar2grid is None else grid.lidar2grid
    view.plot(moved(scenery.positions, lidar2grid), (*INK, 90))
    legend: dict[str, Colour] = {f"{2 * view.reach:.0f} m across, {_AXES}": INK}
    for label in np.unique(classes[has_any]).tolist():
        legend[drawable(grid.classes[label])] = colour(label)
    view.captions.legend(legend)
    return view


def _columns(images: int) -> int:
    return 1 if images == 1 else 2


def _camera_view(camera: Camera, scenery: Scenery) -> CameraView:
    width = _SIDE // _columns(len(scenery.cameras))
    view = CameraView(camera, (width, width))
    view.captions.legend({drawable(camera.name): INK})
    return view


def _boxes_in_camera(camera: Camera, scenery: Scenery, found: Detections) -> Image.Image:
    view = _camera_view(camera, scenery)
    for box in scenery.labelled.boxes if scenery.labelled else ():
        view.outline(box, (*INK, 150), is_found=False)
    # The best are drawn last, and captioned first.
    worst_first = reversed(list(_best_first(found)))
    places = [(view.outline(box, ink), text, ink) for box, text, ink in worst_first]
    for place, text, ink in places[::-1][:_MOST_CAPTIONS]:
        if place:
            view.captions.above(place, text, ink)
    return view.image


def _page(top: Image.Image, images: Sequence[Image.Image]) -> Image.Image:
    if not images:
        return top
    columns, height = _columns(len(images)), max(image.height for image in images)
    rows = -(-len(images) // columns)
    page = Image.new("RGB", (_SIDE, _SIDE + rows * height))
    page.paste(top)
    for number, image in enumerate(images):
        row, column = divmod(number, columns)
        page.paste(image, (column * _SIDE // columns, _SIDE + row * height))
    return page
