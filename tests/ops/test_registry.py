import pytest

from tests.support import python


@pytest.mark.slow
def test_register_is_all_that_a_new_operator_needs():
    code = """
        import sys, onnx_bev, pytest
        sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "tests/trial/routes.py"]))"""
    assert " passed" in python(code, with_torch=True)
