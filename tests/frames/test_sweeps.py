"""Sweeps as people save them."""

import struct
from pathlib import Path

import numpy as np
import pytest

from onnx_bev import InputError
from onnx_bev._detector_info import PointFormat
from onnx_bev.frames._points.formulas import parse_fields
from onnx_bev.frames._points.preparing import PointInput, prepare_points
from onnx_bev.frames._readers.files import read_frame
from tests.support import python

POINTS = np.float32([[1, 2, 3, 0.5], [4, 5, -6, 0.25]])
HEADER = """# .PCD v0.7 - Point Cloud Data file format
VERSION 0.7
FIELDS x y z intensity
SIZE 4 4 4 4
TYPE F F F F
COUNT 1 1 1 1
WIDTH 2
HEIGHT 1
VIEWPOINT 0 0 0 1 0 0 0
POINTS 2
"""
TEXT = b"1 2 3 0.5\n4 5 -6 0.25\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, content=None, wanted=4, fields=None, columns=None, names=None):
    if content is not None:
        Path(name).write_bytes(content)
    target = PointInput(wanted, names and PointFormat(names, None))
    return prepare_points(read_frame(Path(name)), target, columns, fields and parse_fields(fields))


def compressed(data):
    """LZF without repeats: runs of up to 32 bytes, each after its length less one."""
    runs = [data[start : start + 32] for start in range(0, len(data), 32)]
    packed = b"".join(bytes([len(run) - 1]) + run for run in runs)
    return struct.pack("<II", len(packed), len(data)) + packed


BODIES = {
    "ascii": TEXT,
    "binary": POINTS.tobytes(),
    "binary_compressed": compressed(POINTS.T.tobytes()),
}


def pcd(encoding, header=HEADER, body=None):
    return f"{header}DATA {encoding}\n".encode() + (BODIES[encoding] if body is None else body)


def without(*keys):
    return "".join(line for line in HEADER.splitlines(True) if not line.startswith(keys))


HEADERS = {
    "plain": HEADER,
    "BOM": "\ufeff" + without("#"),
    "comments": HEADER.replace("\nSIZE", " # µ\n\n  # DATA\nSIZE"),
    "tabs": HEADER.replace(" ", " \t"),
    "lower case": HEADER.lower(),
    "upper case": HEADER.upper(),
    "older": without("COUNT", "VIEWPOINT", "WIDTH", "HEIGHT").replace("FIELDS", "COLUMNS"),
    "organised": without("POINTS").replace("WIDTH 2\nHEIGHT 1", "WIDTH 1\nHEIGHT 2"),
    "least": "FIELDS x y z intensity\n",
    "empty padding": "FIELDS x y z _ intensity\nSIZE 4 4 4 1 4\nTYPE F F F U F\nCOUNT 1 1 1 0 1\n",
}


@pytest.mark.parametrize("encoding", BODIES)
@pytest.mark.parametrize("dialect", HEADERS)
def test_pcd_headers(encoding, dialect):
    assert read("a.pcd", pcd(encoding, HEADERS[dialect])).points.tolist() == POINTS.tolist()


@pytest.mark.parametrize("encoding", BODIES)
def test_a_pcd_header_from_windows(encoding):
    header = pcd(encoding, body=b"").replace(b"\n", b"\r\n")
    assert read("a.pcd", header + BODIES[encoding]).points.tolist() == POINTS.tolist()


@pytest.mark.parametrize(
    "body", [b"1\t2  3 .5 \r\n\r\n 4 +5 -6. 2.5E-1", b"# start\n" + TEXT + b"\n\n# end\n"]
)
def test_pcd_text(body):
    assert read("a.pcd", pcd("ascii", body=body)).points.tolist() == POINTS.tolist()


PADDED = "FIELDS x _ y z n _ Intensity\nSIZE 8 1 4 2 4 1 1\nTYPE F U F I F U U\nCOUNT 1 3 1 1 2 1 1\nPOINTS 2\n"
ROWS = np.array(
    [(1, 9, 2, -3, (4, 5), 9, 255), (6, 9, 7, 8, (9, 10), 9, 51)],
    "<f8,(3,)u1,<f4,<i2,(2,)<f4,u1,u1",
)


def by_field(*numbers):
    return compressed(b"".join(ROWS[f"f{number}"].tobytes() for number in numbers))


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("binary", ROWS.tobytes()),
        ("binary", ROWS.tobytes() + bytes(4000)),
        ("binary_compressed", by_field(*range(7))),
        ("binary_compressed", by_field(0, 2, 3, 4, 6) + bytes(99)),
        ("ascii", b"1 0 0 0 2 -3 4 5 0 255\n6 0 0 0 7 8 9 10 0 51"),
        ("ascii", b"1 2 -3 4 5 255\n6 7 8 9 10 51"),
    ],
    ids=range(6),
)
def test_pcd_padding_and_fields_of_several_values(encoding, body):
    points, notes, _ = read("a.pcd", pcd(encoding, PADDED, body), wanted=6)
    assert points.tolist() == [[1, 2, -3, 255, 4, 5], [6, 7, 8, 51, 9, 10]]
    assert notes == ["took the fields x, y, z, Intensity, n_0, n_1"]


def test_a_pcd_with_long_and_short_repeats():
    pypcd4 = pytest.importorskip("pypcd4")
    points = np.random.default_rng(0).integers(0, 9, (3000, 4)).astype("f4") * np.float32(
        [1, 0.1, 0, 1]
    )
    pypcd4.PointCloud.from_xyzi_points(points).save("a.pcd", pypcd4.Encoding.BINARY_COMPRESSED)
    assert Path("a.pcd").stat().st_size < points.nbytes / 2
    assert np.array_equal(read("a.pcd").points, points)


def test_points_with_no_position_are_left_out_or_kept():
    content = pcd("ascii", without("POINTS", "WIDTH"), b"nan -nan NaN 0\n" + TEXT)
    points, notes, _ = read("a.pcd", content, names=["x", "y", "z", "intensity"])
    assert points.tolist() == POINTS.tolist() and notes[-1].startswith("left out 1 of 3")
    assert len(read("a.pcd").points) == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pcd("binary") + POINTS.tobytes(), "32 more bytes follow the 2 points"),
        (b"", "no DATA line"),
        (b"ply\n", "line 1 starts with 'ply'"),
        (pcd("binary", without("FIELDS")), "no FIELDS"),
        (pcd("zip", body=b""), "DATA is 'zip'"),
        (pcd("binary", HEADER.replace("SIZE 4", "SIZE")), "4 FIELDS, but 3 in SIZE"),
        (pcd("binary", HEADER.replace("SIZE 4", "SIZE 3")), "TYPE F with SIZE 3"),
        (pcd("binary", HEADER.replace("POINTS 2", "POINTS -2")), "POINTS '-2'"),
        (pcd("binary", HEADER.replace("intensity", "x")), "two fields called 'x'"),
        (pcd("binary", HEADER.replace("x y", "u v")), "fields are u, v, z, intensity"),
        (pcd("ascii", body=TEXT[:10]), "1 points, but its header says 2"),
        (pcd("ascii", body=TEXT[:-5]), "line 13 has 3 values"),
        (pcd("ascii", body=TEXT.replace(b".", b",")), "line 12: .*'0,5'"),
        (pcd("binary_compressed")[:-1], "only 32 of its 33 compressed bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_pcd_is_refused_with_its_cause(content, cause):
    with pytest.raises(InputError, match=f"a.pcd: .*{cause}"):
        read("a.pcd", content)


def test_headers_that_promise_too_much_and_damaged_streams():
    for number, encoding in enumerate(BODIES):
        Path(f"{number}.pcd").write_bytes(
            pcd(encoding, HEADER.replace("POINTS 2", f"POINTS {10**9}"))
        )
    Path("3.pcd").write_bytes(pcd("binary", HEADER.replace("COUNT 1", f"COUNT {10**9}")))
    vast = struct.pack("<II", 2, 2**31) + bytes(2)
    Path("4.pcd").write_bytes(pcd("binary_compressed", HEADERS["least"], vast))
    with open("5.npy", "wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**8, 4)}
        np.lib.format.write_array_header_1_0(stream, header)
    python(
        """
        import pathlib, tracemalloc, pytest, onnx_bev
        from onnx_bev.frames._readers import lzf, sweeps
        tracemalloc.start()
        for path in pathlib.Path().iterdir():
            with pytest.raises(onnx_bev.InputError, match=path.name):
                sweeps.read_sweep(path)
        assert tracemalloc.get_traced_memory()[1] < 5e6
        tracemalloc.stop()

        assert lzf.decompress(b"\\1ab\\xe0\\1\\1", 12) == b"ab" * 6
        for stream in (b"\\5ab", b"\\1ab\\x20\\2", b"\\1ab\\xe0\\xff\\1", b"\\1ab\\xe0\\1", b"\\1ab"):
            with pytest.raises(ValueError, match="damaged"):
                lzf.decompress(stream, 5)
        """,
        cwd=Path.cwd(),
    )


def test_fields_are_chosen_scaled_and_filled():
    points, notes, _ = read("a.pcd", pcd("binary"), 6, "-Y, x*2, z + 1.5, INTENSITY/0.25-1,0,-1e1")
    assert points.tolist() == [[-2, 2, 4.5, 1, 0, -10], [-5, 8, -4.5, 0, 0, -10]]
    assert notes == ["took the fields y*-1, x*2, z+1.5, intensity/0.25-1, 0, -10"]


def test_fields_of_files_without_names():
    five = np.column_stack([POINTS, [7, 8]]).astype("f4")
    assert read("a.pcd.bin", five.tobytes(), 4, "x,y,z,column5").points[:, 3].tolist() == [7, 8]
    filled = read("a.bin", POINTS.tobytes(), 5, "x,y,z,intensity,7", columns=4)
    assert filled.points.tolist() == [[*row, 7] for row in POINTS.tolist()]
    np.save("a.npy", np.float64([[5e6 + 0.125, 0, 0]]))
    assert read("a.npy", fields="x-5e6,y,z,1").points.tolist() == [[0.125, 0, 0, 1]]


@pytest.mark.parametrize("text", ["", "x,,z", "x/0", "x/y", "x y", "1e999", "x**2"])
def test_fields_that_mean_nothing(text):
    with pytest.raises(ValueError, match=r"is not a field|finite"):
        parse_fields(text)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [("x,y,z", "gives 3 columns"), ("x,y,z,ring", "no field 'ring'; its fields are x")],
)
def test_fields_that_do_not_fit(fields, cause):
    with pytest.raises(InputError, match=cause):
        read("a.pcd", pcd("binary"), fields=fields)


def test_a_detectors_names_choose_the_fields():
    content = pcd("ascii", "FIELDS ring x y z Speed reflectivity\n", b"1 2 3 4 5 6")
    points, notes, _ = read("a.pcd", content, 5, names=["x", "y", "z", "speed", "intensity"])
    assert points.tolist() == [[2, 3, 4, 5, 6]] and len(notes) == 1
    with pytest.raises(InputError, match=r"no field 'rcs'.*fields='x,y,z,0,Speed'"):
        read("a.pcd", content, 5, names=["x", "y", "z", "rcs", "speed"])


CLOUD = np.random.default_rng(0).uniform(-50, 50, (60, 4))


@pytest.mark.parametrize(
    "values", [CLOUD, CLOUD.astype("f4"), CLOUD.round(), CLOUD.round(2), abs(CLOUD) / 50]
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_bin_of_either_float_type(values, dtype):
    points, notes, _ = read("a.bin", values.astype(dtype).tobytes())
    assert np.array_equal(points, values.astype("f4"))
    assert ["float64" in note for note in notes] == [True] * (dtype == "f8")


@pytest.mark.parametrize("odd", [0, np.nan, 3e38, 1e-39])
@pytest.mark.parametrize("where", [np.s_[::2], np.s_[:, 3], np.s_[:]])
def test_odd_float32_values_are_not_taken_for_float64(odd, where):
    values = CLOUD.astype("f4")
    values[where] = odd
    assert read("a.bin", values.tobytes(), columns=4).points.tobytes() == values.tobytes()


def test_another_format_under_the_name_bin():
    with pytest.raises(InputError, match=r"holds a \.pcd file"):
        read("a.bin", pcd("binary"))


def test_npy_sweeps():
    named = np.rec.fromarrays(POINTS.T[::-1], names="Intensity,z,y,x")
    for array in (POINTS.astype(">f8"), np.asfortranarray(POINTS), POINTS[None], named[:, None]):
        np.save("a.npy", array)
        points = read("a.npy").points
        assert points.dtype == np.float32 and points.tolist() == POINTS.tolist()
    np.save("a.npy", POINTS)
    assert read("a.npy", wanted=3, columns=4).points.tolist() == POINTS[:, :3].tolist()
    for wanted, advice in ((3, "columns=4"), (5, "fields='x,y,z,intensity,0'")):
        with pytest.raises(InputError, match=advice):
            read("a.npy", wanted=wanted)
