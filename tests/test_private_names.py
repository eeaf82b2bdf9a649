"""Each child stands for a later release of a library, which has dropped some private names."""

import pytest

from tests.support import python


@pytest.mark.slow
def test_torch_without_its_exporters_internals(tmp_path):
    pytest.importorskip("torch")
    python(
        """
        import sys, pytest, torch
        from torch.onnx._internal.exporter import _ir_passes, _registration
        from torch.onnx._internal.torchscript_exporter import onnx_proto_utils
        gone = [(onnx_proto_utils, "_add_onnxscript_fn"), (_ir_passes, "add_opset_imports"),
                (_registration.ONNXRegistry, "from_torchlib")]
        originals = [vars(owner)[name] for owner, name in gone]
        for owner, name in gone:
            delattr(owner, name)
        import onnx_bev.torch as bev
        for (owner, name), original in zip(gone, originals):  # this PyTorch itself still needs them
            setattr(owner, name, original)

        class Nearest(torch.nn.Module):
            def forward(self, points):
                return bev.knn(1, points)

        examples = [(torch.rand(1, n, 3),) for n in (3, 5)]
        assert Nearest()(*examples[0]).tolist() == [[[0, 1, 2]]]
        with pytest.raises(Exception, match=r"(?s)add_opset_imports.*torch 2.13.*_add_onnxscript_fn.*torch 2.13"):
            bev.export(Nearest(), examples, sys.argv[1])
        with pytest.warns(UserWarning, match="translation_table.*from_torchlib.*tested with torch 2.13"):
            torch.export.export(Nearest(), examples[0])
        """,
        tmp_path / "m.onnx",
        with_torch=True,
    )


def test_numba_without_its_cache_and_onnxruntime_without_its_hook():
    python("""
        import numba.core.ccallback, onnxruntime, pytest, onnx_bev
        from tests.support import example, model_of
        del numba.core.caching.FunctionCache
        with pytest.warns(UserWarning, match="FunctionCache.*tested with numba 0.68"):
            assert onnx_bev.functional.select_with_bytes_mask([[1]], 2, [[1]]).tolist() == [[2]]
        del onnxruntime.InferenceSession._create_inference_session
        with pytest.raises(onnx_bev.Error, match="_create_inference_session.*tested with onnxruntime 1.32"):
            onnx_bev.InferenceSession(model_of(*example("SelectWithBytesMask")))
    """)
