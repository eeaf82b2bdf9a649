"""The stored results of upstream implementations in ../shared, through every route."""

import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnx_bev
from tests.support import SHARED, assert_same, needs_shared, python

FOLDERS = sorted(path.parent for path in SHARED.glob("cases*/*/*/model.onnx"))
pytestmark = needs_shared
each_case = pytest.mark.parametrize(
    "folder", FOLDERS, ids=lambda path: f"{path.parent.name}/{path.name}"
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
    verify(onnx_bev.InferenceSession(folder / "model.onnx"), folder)


@each_case
def test_reference(folder):
    model = onnx_bev.convert(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    if folder.parent.name.startswith("foreign"):
        # onnx's evaluator lacks the old Softmax that these files have.
        opset = max(model.opset_import[0].version, 18)
        model = onnx.version_converter.convert_version(model, opset)
    verify(ReferenceEvaluator(model, new_ops=onnx_bev.reference.OPS), folder)


@pytest.mark.parametrize("keep_nodes", [False, True])
def test_lowered_on_eight_threads_in_a_process_without_us(keep_nodes, tmp_path):
    for number, folder in enumerate(FOLDERS):
        onnx.save(
            onnx_bev.lower(folder / "model.onnx", keep_nodes=keep_nodes),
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
        *FOLDERS,
    )
    assert printed.split() == ["same"] * len(FOLDERS)
