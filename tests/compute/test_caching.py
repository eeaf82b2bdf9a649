"""A kernel is compiled again when anything that is built into it changes, and only then."""

import pytest

from tests.support import python

FILES = {
    "ops/first/kernel.py": """
from onnx_bev._compute.jit import kernel
from ops.common.steps import scaled
@kernel
def run(x):
    return scaled(x)""",
    "ops/common/steps.py": """
from onnx_bev._compute.jit import helper
from ops.second.spec import FACTOR
@helper
def scaled(x):
    return x * FACTOR""",
    "ops/second/spec.py": "FACTOR = 2",
    "ops/second/cases.py": "CASES = []",
}


@pytest.mark.slow
def test_an_edit_in_another_folder_is_noticed(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def result_and_cache_hits_after(name, old, new):
        (tmp_path / name).write_text(FILES[name].replace(old, new))
        code = "from ops.first.kernel import run; print(run(10), run.stats.cache_hits.total())"
        return python(f"sys.dont_write_bytecode = True; {code}", cwd=tmp_path).split()

    assert result_and_cache_hits_after("ops/second/cases.py", "", "") == ["20", "0"]
    assert result_and_cache_hits_after("ops/second/cases.py", "[]", "[1]") == ["20", "1"]
    assert result_and_cache_hits_after("ops/common/steps.py", "x * ", "x + ") == ["12", "0"]
    assert result_and_cache_hits_after("ops/second/spec.py", "2", "5") == ["15", "0"]
