"""From a sweep as it is stored to a detector's points: the right ones, or a refusal."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

from onnx_bev import InputError
from onnx_bev._detector_info import KEY, Column, DetectorInfo, PointFormat
from onnx_bev.frames._advice import NeedsArguments
from onnx_bev.frames._examples import read_examples
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._points.formulas import parse_arguments
from onnx_bev.frames._points.preparing import PointInput, prepare_points
from tests.frames.support import (
    GRID,
    KITTI,
    NUSCENES,
    ROWS,
    WAYMO,
    WAYMO_FRAMES,
    XYZI,
    stored,
    variations,
)

CUSTOM = PointFormat(XYZI, GRID)


def saved(point_format, example, **arguments):
    """The metadata of a detector that was exported with this example, as it is read back."""
    columns = read_examples(example, point_format, **arguments).columns
    described = vars(point_format) | {"columns": columns}
    info = DetectorInfo("test", {0: "Car"}, [], "", **described)
    return DetectorInfo.from_metadata({KEY: info.to_json()})


def saved_by_0789614(names, example):
    columns = [
        {"name": name, "least": float(values.min()), "greatest": float(values.max())}
        for name, values in zip(names, example.T, strict=True)
    ]
    keys = {"project": "", "classes": {}, "box_columns": [], "box_convention": ""}
    text = json.dumps(keys | {"columns": columns, "grid_range": GRID})
    return DetectorInfo.from_metadata({KEY: text})


def prepare(points, info, columns=None, fields=None):
    target = PointInput(len(info.columns), info.point_format, info.columns)
    return prepare_points(Frame(points), target, columns, parse_arguments(columns, fields))


def advice(points, info, **arguments):
    with pytest.raises(NeedsArguments) as refusal:
        prepare(points, info, **arguments)
    return refusal.value.arguments


def changed(points, place, values):
    result = points.copy()
    result[:, place] = values
    return result


def named(points, names):
    return np.rec.fromarrays(points.T, names=names)


def test_the_point_format_is_saved():
    point_format = dataclasses.replace(
        WAYMO_FRAMES, unused_columns=["elongation"], drops_flagged_points=True
    )
    assert saved(point_format, stored("Waymo")).point_format == point_format


@pytest.fixture(params=["new", "0789614"])
def nuscenes(request):
    if request.param == "new":
        return saved(NUSCENES, stored("nuScenes"))
    return saved_by_0789614(NUSCENES.columns, stored("nuScenes"))


@pytest.mark.parametrize("data_set", ["nuScenes", "Lyft"])
def test_a_ring_becomes_the_age_0(data_set, nuscenes):
    for rows in variations(stored(data_set)):
        before = rows.copy()
        for points in (rows, rows.ravel()):
            assert np.array_equal(prepare(points, nuscenes).points, changed(rows, 4, 0))
        assert np.array_equal(rows, before)


def test_the_ages_of_joined_sweeps_stay(nuscenes):
    joined = changed(stored("nuScenes"), 4, np.arange(ROWS) // 504 * 0.05)
    assert np.array_equal(prepare(joined.ravel(), nuscenes).points, joined)


@pytest.mark.parametrize(
    "ages", [[0, -0.05], [0, 5.5], [0, 50], [0, 450], [1.7e9, 1.7e9], [-1, -1]]
)
def test_what_is_no_age_is_refused(ages, nuscenes):
    points = changed(stored("nuScenes"), 4, np.resize(ages, ROWS))
    for fields in (None, "x,y,z,intensity,column5"):
        assert advice(points, nuscenes, fields=fields) == {"fields": "x,y,z,intensity,0"}


def test_a_radars_later_time_is_no_age():
    radar = stored("radar")
    info = saved_by_0789614(["x", "y", "z", "rcs", "v_r", "v_r_comp", "time"], radar)
    assert np.array_equal(prepare(radar.ravel(), info).points, radar)


@pytest.mark.parametrize(
    ("name", "values"),
    [("timestamp", np.linspace(0, 0.1, ROWS)), ("time", 0.05), ("t", 1.7e9), ("ring", 3)],
)
def test_a_drivers_time_is_not_taken_for_the_age(name, values, nuscenes):
    points = changed(stored("nuScenes"), 4, values)
    found = prepare(named(points, [*XYZI, name]), nuscenes).points
    assert np.array_equal(found, changed(points, 4, 0))


def test_a_field_that_may_hold_ages_must_be_chosen(nuscenes):
    points = changed(stored("nuScenes"), 4, np.arange(ROWS) // 504 * 0.05)
    cloud = named(points, [*XYZI, "time"])
    assert np.array_equal(prepare(cloud, nuscenes, **advice(cloud, nuscenes)).points, points)


def test_a_missing_age_is_0_once_the_width_is_given(nuscenes):
    points = stored("nuScenes")
    assert advice(points[:, :4].ravel(), nuscenes) == {"columns": 4}
    assert np.array_equal(prepare(points[:, :4], nuscenes, 4).points, changed(points, 4, 0))


@pytest.mark.parametrize("drops", [False, True])
@pytest.mark.parametrize("point_format", [WAYMO, WAYMO_FRAMES], ids=["one frame", "several"])
def test_waymos_flag_is_dropped(point_format, drops):
    info = saved(dataclasses.replace(point_format, drops_flagged_points=drops), stored("Waymo"))
    for rows in variations(stored("Waymo")):
        kept = rows[rows[:, 5] == -1] if drops else rows
        expected = changed(kept, 5, 0)[:, : len(info.columns)]
        for points in (rows, rows.ravel()):
            assert np.array_equal(prepare(points, info).points, expected)


def test_waymos_flag_for_a_file_of_0789614():
    rows = stored("Waymo")
    info = saved_by_0789614(WAYMO_FRAMES.columns, rows)
    assert np.array_equal(prepare(rows, info).points, changed(rows, 5, 0))
    joined = changed(rows, 5, np.arange(ROWS) % 4 / 10).clip(None, 1)
    assert np.array_equal(prepare(joined, info).points, joined)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300])
@pytest.mark.parametrize("place", range(4))
def test_a_point_that_is_not_finite_is_left_out_and_counted(place, value):
    points, info = stored("KITTI").astype("f8"), saved(KITTI, stored("KITTI"))
    points[5:8, place] = value
    found, notes, warnings = prepare(points, info)
    assert np.array_equal(found, np.delete(points, [5, 6, 7], axis=0))
    line = (warnings if place == 3 else notes)[-1]
    assert line.startswith(f"left out 3 of {ROWS} points")
    with pytest.raises(InputError, match="all of its 3 points"):
        prepare(points[5:8], info)


@pytest.mark.parametrize("point_format", [KITTI, CUSTOM], ids=["KITTI", "custom"])
def test_ordinary_frames_are_never_refused(point_format):
    points = stored("KITTI")
    reflectors = np.where(np.random.default_rng(2).random(ROWS) < 0.04, 5000, points[:, 3])
    intensities = [points[:, 3], points[:, 3] / 50, 0, 1, reflectors, reflectors * (reflectors > 1)]
    frames = [changed(points, 3, values) for values in intensities]
    for example in frames:
        info = saved(point_format, example)
        for frame in frames:
            for rows in variations(frame):
                assert np.array_equal(prepare(rows, info).points, rows)


@pytest.mark.parametrize("point_format", [NUSCENES, PointFormat([*XYZI, "ring"], GRID)])
def test_a_dark_example_and_a_dark_frame(point_format):
    bright = stored("nuScenes")
    for dark in (changed(bright, 3, bright[:, 3] // 25), changed(bright, 3, bright[:, 3] // 60)):
        for example, frame in ((dark, bright), (bright, dark)):
            assert np.array_equal(
                prepare(frame, saved(point_format, example)).points[:, :4], frame[:, :4]
            )


@pytest.mark.parametrize(
    ("factors", "fields"),
    [
        ([1, 1, 1, 255], "x,y,z,intensity/255"),
        ([1, 1, 1, 65535], "x,y,z,intensity/65535"),
        ([1000, 1000, 1000, 1], "x/1000,y/1000,z/1000,intensity"),
        ([100, 100, 100, 255], "x/100,y/100,z/100,intensity/255"),
    ],
)
def test_other_units_are_refused_at_export_and_in_a_run(factors, fields):
    points = stored("KITTI") * np.float32(factors)
    for point_format in (KITTI, CUSTOM):
        assert advice(points, saved(point_format, stored("KITTI"))) == {"fields": fields}
    with pytest.raises(NeedsArguments, match=fields):
        read_examples(points, KITTI)


def test_an_intensity_up_to_1_is_refused_for_one_up_to_255(nuscenes):
    points = stored("nuScenes") / np.float32([1, 1, 1, 255, 1])
    assert advice(points, nuscenes) == {"fields": "x,y,z,intensity*255,0"}


def test_columns_in_another_order_are_refused():
    intensity_first = np.roll(stored("KITTI"), 1, axis=1)
    assert "fields" in advice(intensity_first, saved(KITTI, stored("KITTI")))


def test_reflectors_in_the_example_hide_no_wrong_units():
    example = stored("Waymo")[:, :4]
    assert advice(stored("nuScenes")[:, :4], saved(CUSTOM, example))


@pytest.mark.parametrize("offset", [(512000, 5400000, 300), (400, 1100, 0), (0, 0, 120)])
def test_a_maps_coordinates_are_refused(offset):
    points, info = (
        stored("KITTI").astype("f8") + np.array([*offset, 0]),
        saved(KITTI, stored("KITTI")),
    )
    assert not prepare(points, info, **advice(points, info)).warnings


def test_fields_mean_other_units_and_export_records_them():
    bright = stored("KITTI") * np.float32([1, 1, 1, 255])
    info = saved(KITTI, bright, fields="x,y,z,intensity")
    assert np.array_equal(prepare(bright, info).points, bright)
    assert advice(stored("KITTI"), info) == {"fields": "x,y,z,intensity*255"}


def test_the_metadata_has_the_examples_range_and_the_data_sets():
    dark = changed(stored("nuScenes"), 3, np.arange(ROWS) % 3 + 1)
    assert saved(NUSCENES, dark).columns[3] == Column("intensity", 1, 3, (0, 255))


def test_an_unused_column_is_neither_judged_nor_needed():
    info = saved(dataclasses.replace(KITTI, unused_columns=["intensity"]), stored("KITTI"))
    points = stored("nuScenes")[:, :4]
    assert np.array_equal(prepare(points, info).points, points)
    found = prepare(named(points, ["x", "y", "z", "ring"]), info).points
    assert np.array_equal(found, changed(points, 3, 0))


def test_another_width_is_refused_unless_it_is_meant():
    points = stored("KITTI")
    info = saved(PointFormat(XYZI[:3], GRID), points[:, :3])
    assert advice(points.ravel(), info) == advice(points.ravel(), info, fields="x,y,z")
    assert advice(points.ravel(), info) == {"columns": 4}
    assert advice(points.reshape(-1, 3), info) == {"columns": 3}
    assert np.array_equal(prepare(points.ravel(), info, 4).points, points[:, :3])
    assert np.array_equal(prepare(points.ravel(), info, 3).points, points.reshape(-1, 3))


@pytest.mark.parametrize(("kept", "warning"), [(0, "none of its"), (9, "only 9 of"), (900, "")])
def test_a_frame_outside_the_grid_gets_a_warning(kept, warning):
    points = changed(stored("KITTI"), 2, -8)
    points[:kept, :3] = 1
    lines = prepare(points, saved(KITTI, stored("KITTI"))).warnings
    assert [line[: len(warning)] for line in lines] == [warning] * bool(warning)


def test_examples_come_from_paths_folders_frames_and_arrays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points = stored("nuScenes")
    points.tofile("a.bin")
    examples = read_examples(["a.bin", Path(), Frame(points), points], NUSCENES)
    assert list(examples.points) == ["a.bin", "frame 2", "frame 3", "frame 4"]
    assert all(np.array_equal(found, changed(points, 4, 0)) for found in examples.points.values())
    assert examples.notes[0] == "a.bin: took the fields x, y, z, intensity, 0"
    for frames, cause in (([], "no points"), (points[:0], "no points"), ([1], "'frames' holds 1")):
        with pytest.raises(InputError, match=cause):
            read_examples(frames, NUSCENES)
