"""The default tolerances are those that docs/cli.md gives."""

import numpy as np
import pytest

from onnx_bev._comparing import compare


@pytest.mark.parametrize(
    ("dtype", "expected", "within", "past"),
    [
        ("f4", [1000], [1000.11], [1000.13]),
        ("f4", [0, 1000], [0.019, 1000], [0.021, 1000]),
        ("f4", [0], [1.9e-5], [2.1e-5]),
        ("f2", [0], [1.9e-3], [2.1e-3]),
        ("f4", [np.nan, np.inf], [np.nan, np.inf], [np.nan, -np.inf]),
        ("f4", [0, np.inf], [0, np.inf], [1, np.inf]),
        ("i8", [2**60], [2**60], [2**60 + 1]),
    ],
)
def test_each_side_of_the_limit(dtype, expected, within, past):
    verdicts = [compare(np.array(x, dtype), np.array(expected, dtype)) for x in (within, past)]
    assert [verdict.agrees for verdict in verdicts] == [True, False]
