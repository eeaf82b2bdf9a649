"""What happens when the package itself is edited, tried on a copy of it."""

import os
import shutil

import pytest

from tests.support import ROOT, python


@pytest.fixture
def copy(tmp_path):
    """The copy imports first in a child that starts in its folder. It keeps the compiled kernels."""
    shutil.copytree(ROOT / "onnx_bev", tmp_path / "onnx_bev")
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    return tmp_path


def edit(path, old, new):
    text = path.read_text()
    assert text.count(old) == 1
    path.write_text(text.replace(old, new))


def test_new_operators_need_no_edit_to_an_adapter(copy):
    ops = copy / "onnx_bev/_ops"
    for name in ("pick_rows", "rotated_box_nms_2"):
        shutil.copytree(ROOT / "tests/trial" / name, ops / name)
        listed = f"from onnx_bev._ops.{name}.spec import {name.upper()}\n"
        edit(ops / "registry.py", "OPERATORS = (", f"{listed}OPERATORS = ({name.upper()},")
    code = """
        import sys, onnx_bev, pytest
        sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "tests/trial/routes.py"]))"""
    assert " passed" in python(code, cwd=copy, with_torch=True)


def test_editing_a_constant_in_a_spec_recompiles_the_kernel(copy):
    code = """
        import onnx_bev
        boxes = [[0, 0, 0, 2, 2, 1, 0], [1.9, 0, 0, 2, 2, 1, 0]]
        print(len(onnx_bev.functional.nms3d(boxes, [2, 1], 0)))"""
    env = {**os.environ, "NUMBA_CACHE_DIR": str(copy / "cache")}
    assert python(code, cwd=copy, env=env) == "1\n"
    edit(copy / "onnx_bev/_ops/rotated_box_nms/spec.py", "NEGLIGIBLE = 1e-12", "NEGLIGIBLE = 0.5")
    assert python(code, cwd=copy, env=env) == "2\n"
