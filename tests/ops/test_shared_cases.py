"""The stored results of upstream implementations in ../shared, through every route."""

import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from packaging.version import Version

import onnx_bev
from tests.support import SHARED, assert_same, needs_shared, python

FOLDERS = sorted(path.parent for path in SHARED.glob("cases*/*/*/model.onnx"))
pytestmark = needs_shared
each_case = pytest.mark.parametrize(
    "folder", FOLDERS, ids=lambda path: f"{path.parent.name}/{path.name}"
)


def is_too_new(folder):
    """Whether the case has an IR version, or needs DeformConv, that an older onnxruntime lacks."""
    if Version(onnxruntime.__version__) >= Version("1.32"):
        return False
    model = onnx.load(folder / "model.onnx")
    return model.ir_version > 11 or any(
        "DeformableConv" in node.op_type for node in model.graph.node
    )


def data_sets(folder):
    """Each set's inputs and expected outputs, by name."""

    def read(data_set, kind):
        tensors = map(onnx.load_tensor, sorted(data_set.glob(f"{kind}_*.pb")))
        return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}

    return [
        (read(path, "input"), read(path, "output"))
        for path in sorted(folder.glob("test_data_set_*"))
    ]


def verify(runner, folder):
    for inputs, expected in data_sets(folder):
        assert_same(runner.run(list(expected), inputs), list(expected.values()))


@each_case
def test_session(folder):
    onnx_bev.check_model(folder / "model.onnx")
    if is_too_new(folder):
        pytest.skip("needs onnxruntime 1.32")
    verify(onnx_bev.InferenceSession(folder / "model.onnx"), folder)


@each_case
def test_reference(folder):
    model = onnx_bev.convert(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    if folder.parent.name.startswith("foreign"):
        # onnx's evaluator lacks the old Softmax and GridSample that these files have.
        opset = max(model.opset_import[0].version, 20)
        model = onnx.version_converter.convert_version(model, opset)
    verify(ReferenceEvaluator(model, new_ops=onnx_bev.reference.OPS), folder)


def test_lowered_on_eight_threads_in_a_process_without_us(tmp_path):
    folders = [folder for folder in FOLDERS if not is_too_new(folder)]
    for number, folder in enumerate(folders):
        onnx.save(
            onnx_bev.lower(folder / "model.onnx"),
            tmp_path / f"{number}.onnx",
        )
    printed = python(
        """
        import sys, pathlib, numpy as np, onnx, onnxruntime
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 8
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        for number, folder in enumerate(sys.argv[2:]):
            path = f"{sys.argv[1]}/{number}.onnx"
            onnx.checker.check_model(path, full_check=True)
            session = onnxruntime.InferenceSession(path, options)
            for data_set in pathlib.Path(folder).glob("test_data_set_*"):
                inputs, expected = (
                    {t.name: onnx.numpy_helper.to_array(t) for t in map(onnx.load_tensor, data_set.glob(f"{kind}_*.pb"))}
                    for kind in ("input", "output")
                )
                for got, wanted in zip(session.run(list(expected), inputs), expected.values()):
                    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), folder
                    rtol, share = {"float32": (1e-4, 2e-5), "float16": (2e-3, 2e-3)}.get(wanted.dtype.name, (0, 0))
                    atol = share * float(abs(wanted[np.isfinite(wanted)]).max(initial=1))
                    np.testing.assert_allclose(got, wanted, rtol, atol, err_msg=folder)
            print("same")
        assert "onnx_bev" not in sys.modules
        """,
        tmp_path,
        *folders,
    )
    assert printed.split() == ["same"] * len(folders)
