"""The `onnx-bev` command."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import onnx_bev
from onnx_bev import streets
from onnx_bev._cli.main import main
from onnx_bev._demo import scenes
from tests.passes import test_fixing
from tests.support import (
    OPS,
    SHARED,
    assert_same,
    example,
    feeds,
    model_of,
    needs_shared,
    parse,
    python,
    reference,
    stock,
)

OP, CASE = example("BEVPoolV3", 2)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of(OP, CASE), "pool.onnx")
    np.savez("inputs.npz", **CASE.inputs)
    onnx.save(
        parse("g (float[N, 4] points) => (float[N, 4] file) { file = Neg(points) }"), "sweep.onnx"
    )


def succeeds(*args):
    assert main(args) == 0


def saved():
    return list(np.load("out.npz").values())


def test_run_from_npz_with_timing(capsys):
    succeeds("run", "pool.onnx", "-o", "out.npz", "inputs.npz", "--time", "3", "--threads", "1")
    assert_same(saved(), reference(OP, CASE))
    assert "3 runs: median" in capsys.readouterr().out


def test_run_from_npy_files_as_numpy_makes_them():
    for name, array in CASE.inputs.items():
        np.save(name, np.asfortranarray(array.astype(">f8" if array.dtype.kind == "f" else "i8")))
    Path("feat.npy").rename("my feat=1.NPY")
    succeeds(
        "run",
        "pool.onnx",
        "feat=my feat=1.NPY",
        *(f"{name}.npy" for name in CASE.inputs if name != "feat"),
        "-o",
        "out.npz",
    )
    assert_same(saved(), reference(OP, CASE))


@pytest.mark.parametrize(("folder", "named"), [(".", True), ("test_data_set_0", False)])
def test_run_from_a_test_data_folder(folder, named):
    Path("test_data_set_0").mkdir()
    for number, (name, array) in enumerate(CASE.inputs.items()):
        onnx.save_tensor(
            onnx.numpy_helper.from_array(array, name * named), f"test_data_set_0/input_{number}.pb"
        )
    succeeds("run", "pool.onnx", folder, "-o", "out.npz")
    assert_same(saved(), reference(OP, CASE))


def test_run_from_sweeps():
    points = np.arange(20, dtype="f4")
    points.tofile("kitti.bin")
    succeeds("run", "sweep.onnx", "kitti.bin", "-o", "out.npz")
    assert_same(saved(), [-points.reshape(5, 4)])
    points.tofile("lidar.pcd.bin")
    succeeds("run", "sweep.onnx", "lidar.pcd.bin", "--columns", "5", "-o", "out.npz")
    assert_same(saved(), [-points.reshape(4, 5)[:, :4]])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("check absent.onnx", "cannot read absent.onnx: No such file"),
        ("check inputs.npz", "is not an ONNX model"),
        ("check pool.onnx --ascend", "go together"),
        ("ops BevPool", "did you mean 'BEVPoolV3'"),
        ("run pool.onnx", "no file gives input 'depth'"),
        ("run pool.onnx inputs.npz inputs.npz", "given twice"),
        ("run pool.onnx feet=wide.npy", "did you mean 'feat'"),
        ("run pool.onnx feat=wide.npy", "'feat' has shape [900], expected [2, 2, 3, 4, 16]"),
        ("run pool.onnx ranks_bev=wide.npy", "does not fit int32"),
        ("run pool.onnx bad.npz -o out.npz", "node 'tested' (BEVPoolV3): input 'ranks_bev' has -1"),
        ("run pool.onnx inputs.npz -o nowhere/out.npz", "cannot write"),
        ("convert pool.onnx .", "not a regular file"),
        ("run sweep.onnx pickled.npy", "cannot read pickled.npy"),
        ("run sweep.onnx pool.onnx", "not an .npy or .npz file, a sweep such as .bin or .pcd"),
        ("run sweep.onnx empty", "no input_*.pb"),
        ("run sweep.onnx odd.bin", "do not divide into rows of 4"),
        ("run sweep.onnx five.pcd.bin", "To drop the last ones, pass --columns 5"),
        ("convert strange.onnx out.npz", r"'Odd\x1b[2J'"),
        ("lower strange.onnx out.npz", "cannot lower 1 node"),
        ("run sweep.onnx odd.bin --atol 1", "go with --expect"),
        ("run sweep.onnx ~nobody-here/x.npy", "No such file"),
        pytest.param(f"run sweep.onnx {'n' * 300}", "name too long", id="long input name"),
        ("convert sweep.onnx loop", "not a regular file"),
        ("convert sweep.onnx /", "not a regular file"),
        ("convert pool.onnx out.npz --fix wide.npy", "the model has no input 'wide'"),
        ("demo --scene huge.json", "'columns' is 1000"),
        ("demo --scene pool.onnx", "cannot read pool.onnx"),
    ],
)
def test_errors_are_plain_and_lose_nothing(command, message, capfd):
    np.save("wide.npy", np.full(900, 2**40))
    np.save("pickled.npy", np.array([{}]))
    np.savez("bad.npz", **{**CASE.inputs, "ranks_bev": np.full(900, -1)})
    np.zeros(10, "f4").tofile("odd.bin")
    np.zeros(20, "f4").tofile("five.pcd.bin")
    strange = onnx.load("sweep.onnx")
    strange.graph.node[0].op_type = "Odd\x1b[2J"
    onnx.save(strange, "strange.onnx")
    Path("empty").mkdir()
    Path("loop").symlink_to("loop")
    Path("huge.json").write_text(
        json.dumps({"cameras": [], "boxes": [], "lidar": {"columns": 10**400}})
    )
    Path("out.npz").write_text("older")
    before = sorted(Path().iterdir())
    assert main(command.split()) == 1
    error = capfd.readouterr().err
    assert error.startswith("error: ") and message in error
    assert len(error.splitlines()) <= 3 and "\x1b" not in error
    assert (Path("out.npz").read_text(), sorted(Path().iterdir())) == ("older", before)


def test_ops(capsys):
    succeeds("ops")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(OPS)
    succeeds("ops", "stack_ball_query")
    assert "`max_radius`" in capsys.readouterr().out


def test_lower_keeps_external_data():
    onnx.save(
        model_of(OP, CASE, constants=["feat"]),
        "pool.onnx",
        save_as_external_data=True,
        location="pool.onnx.data",
    )
    Path("other").mkdir()
    for command, target in (
        ("convert", "other/pool.onnx"),
        ("lower", "other/lowered.onnx"),
        ("lower", "other/pool.onnx"),
    ):
        succeeds(command, "pool.onnx", target)
        assert onnx.load(target, load_external_data=False).graph.initializer[0].external_data
        assert_same(
            onnx_bev.InferenceSession(target).run(None, feeds(CASE, ["feat"])), reference(OP, CASE)
        )
    assert_same(
        stock(onnx.load("other/pool.onnx")).run(None, feeds(CASE, ["feat"])), reference(OP, CASE)
    )


def test_convert_says_what_it_did_and_keeps_permissions(capsys):
    onnx.save(test_fixing.MODEL, "theirs.onnx")
    Path("ours.onnx").touch(0o600)
    np.savez("rig.npz", **test_fixing.CALIBRATION)
    succeeds("convert", "theirs.onnx", "ours.onnx", "--fix", "rig.npz")
    assert capsys.readouterr().out.splitlines() == [
        "fixed the inputs 'ranks_depth', 'ranks_feat', 'ranks_bev', 'starts', 'lengths'",
        "converted 1 bev_pool_v2 node to BEVPoolV3",
        "wrote ours.onnx",
    ]
    assert [value.name for value in onnx.load("ours.onnx").graph.input] == ["depth", "feat"]
    assert Path("ours.onnx").stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_damaged_models_end_in_no_traceback():
    python("""
        import contextlib, io, tempfile, numpy as np
        from onnx_bev._cli.main import main
        from tests.passes.files.test_untidy_files import untidy
        rng, sound, statuses = np.random.default_rng(0), untidy().SerializeToString(), set()
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
            for number in range(300):
                data = bytearray(sound)
                data[rng.integers(len(data))] = rng.choice([0, 1, 2, 7, 8, 127, 255])
                open(f"{folder}/m.onnx", "wb").write(data)
                command = ["check", "run", "convert", "lower"][number % 4]
                out = [f"{folder}/out.onnx"] * (number % 4 > 1)
                statuses.add(main([command, f"{folder}/m.onnx", *out]))
        assert statuses == {0, 1}
    """)


def test_the_demo_finds_most_objects(capsys):
    succeeds("demo")
    right, visible = re.search(r"match (\d+) of the (\d+)", capsys.readouterr().out).groups()
    assert int(right) > 0.8 * int(visible) > 8


def test_demo_from_a_scene_file(capsys):
    generated = streets.generate(1)
    generated.images[0].convert("P").save("front.png")
    generated.points.tofile("points.bin")
    camera = {
        "image": "front.png",
        "cam2img": generated.cam2img[0].tolist(),
        "lidar2cam": np.linalg.inv(generated.cam2lidar[0]).tolist(),
    }
    boxes = [{"label": -1, "box": [0, 900, 0, 1, 1, 1, 0], "velocity": None}]
    scene = {"lidar": {"file": "points.bin", "columns": 3}, "cameras": [camera], "boxes": boxes}
    Path("scene.json").write_text(json.dumps(scene, indent=1), "utf-8-sig", newline="\r\n")
    np.testing.assert_allclose(scenes.read(Path()).cam2lidar, generated.cam2lidar[:1], atol=1e-9)
    succeeds("demo", "--scene", "scene.json")
    assert Image.open("demo.png").width == 1024
    Path("scene.json").write_text(json.dumps({**scene, "boxes": [{"label": 0, "box": [1, 2]}]}))
    assert main(["demo", "--scene", "scene.json"]) == 1
    assert "'box' is [1, 2], expected 7" in capsys.readouterr().err


@needs_shared
def test_demo_on_the_recorded_frame(capsys):
    succeeds("demo", "--scene", str(SHARED / "data/nuscenes/scene.json"), "-o", "real.png")
    assert "2 of the 44 labelled objects" in capsys.readouterr().out
