"""Sweeps as `.ply`, `.las`, `.feather`, `.csv` and `.npy` files."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_bev import Detector, InputError, read_frames
from tests.frames.support import KITTI, command, echo_detector
from tests.support import parse

pytestmark = pytest.mark.usefixtures("in_tmp_path")

POINTS = np.float32([[10.5, -2, 0.25, 7], [20, 3.5, -1, 9], [30, 0, 1, 11]])
ROWS = "10.5,-2,0.25,7\n20,3.5,-1,9\n30,0,1,11\n"


def read(path):
    (frame,) = read_frames(path)
    return Detector(echo_detector(None, KITTI)).points(frame)


def write_ply(encoding, data, after=""):
    pytest.importorskip("trimesh")
    properties = "".join(f"property float {name}\n" for name in ("x", "y", "z", "scalar_Intensity"))
    header = f"ply\nformat {encoding} 1.0\nelement vertex 3\n{properties}{after}end_header\n"
    Path("a.ply").write_bytes(header.encode() + data)


@pytest.mark.parametrize(
    ("encoding", "data"),
    [
        ("ascii", ROWS.replace(",", " ").encode()),
        ("binary_little_endian", POINTS.tobytes()),
        ("binary_big_endian", POINTS.astype(">f4").tobytes()),
    ],
)
def test_ply(encoding, data):
    write_ply(encoding, data, "element face 0\nproperty list uchar int vertex_indices\n")
    assert np.array_equal(read("a.ply"), POINTS)
    for cut in (4, 10):
        write_ply(encoding, data[:-cut])
        with pytest.raises(InputError, match=r"cannot read a\.ply"):
            read("a.ply")


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_las_gives_metres(name):
    laspy = pytest.importorskip("laspy")
    cloud = laspy.create(point_format=3)
    cloud.header.offsets = [5, 5, 5]
    cloud.x, cloud.y, cloud.z, cloud.intensity = *POINTS.T[:3], POINTS[:, 3].astype("u2")
    cloud.write(name)
    assert np.array_equal(read(name), POINTS)
    os.truncate(name, os.path.getsize(name) - 34)
    with pytest.raises(InputError, match=f"cannot read {name}"):
        read(name)


def test_argoverses_feather():
    pyarrow = pytest.importorskip("pyarrow")
    columns = dict(zip("xyz", POINTS.T.astype("f2"), strict=False))
    table = pyarrow.table(
        columns | {"intensity": POINTS[:, 3].astype("u1"), "offset_ns": [0, 5, 9]}
    )
    options = pyarrow.ipc.IpcWriteOptions(compression="lz4")
    with pyarrow.ipc.new_file("a.feather", table.schema, options=options) as file:
        file.write(table)
    assert np.array_equal(read("a.feather"), POINTS)


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        f"x,y,z,intensity\n{ROWS}",
        f"x,y,z,intensity\nm,m,m,counts\n{ROWS}",
        f"//X,Y,Z,Intensity\n3\n{ROWS}",
        f"# X (m), Y (m), Z (m), REFLECTIVITY\n{ROWS.replace(',', ', ')}",
        f'\ufeffA drive, on Monday, in rain\n\n"x","y","z","i"\n{ROWS},,,\n'.replace("\n", "\r\n"),
        f"x;y;z;intensity\n{ROWS.replace(',', ';').replace('.', ',')}",
        f"# x y z intensity\n{ROWS.replace(',', '  ')}",
        "x,y,z,intensity,Error Code\n" + ROWS.replace("\n", ",none\n"),
        ROWS.replace("\n", ",\n"),
    ],
)
def test_csv_as_people_save_it(text):
    pytest.importorskip("pyarrow")
    Path("a.csv").write_bytes(text.encode())
    assert np.array_equal(read("a.csv"), POINTS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no line of three"),
        (f"x,y,z,intensity\n{ROWS}1,2", "Expected 4 columns, got 2"),
        (f"x,y,z,intensity\n{ROWS}1,two,3,4", "column 'y' is not all numbers: it holds 'two'"),
        (f"x,y,z,intensity\n#DIV/0!,2,3,4\n{ROWS}", "it holds '#DIV/0!'"),
        ("1,2,,4,5\n" * 3, "column 3 has no numbers"),
        (f"x,y,z,x\n{ROWS}", "two fields called 'x'"),
    ],
)
def test_a_bad_csv_is_refused_with_its_cause(text, cause):
    pytest.importorskip("pyarrow")
    Path("a.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read("a.csv")


@pytest.mark.parametrize("shape", [(-1,), (2, 3, 4)])
def test_a_flat_or_organised_npy_goes_to_any_model(shape):
    points = np.tile(POINTS, (2, 1))
    np.save("a.npy", points.reshape(shape))
    onnx.save(parse("g (float[N, 4] points) => (float[N, 4] y) { y = Identity(points) }"), "m.onnx")
    assert command("run m.onnx a.npy -o out.npz") == 0
    assert np.array_equal(np.load("out.npz")["y"], points) and np.array_equal(read("a.npy"), points)


def test_a_table_beside_sweeps_is_no_frame():
    Path("poses.csv").touch()
    POINTS.tofile("a.bin")
    assert [frame.name for frame in read_frames(".")] == ["a"]
