"""A function's arguments are documented by its operator's spec, unless its docstring lists them."""

import pytest

from onnx_bev._opdef.docstrings import arguments_from
from onnx_bev._ops.furthest_point_sampling.spec import FURTHEST_POINT_SAMPLING


def test_the_entries_follow_the_signature_and_the_docstrings_own_win():
    @arguments_from(FURTHEST_POINT_SAMPLING, count="num_points")
    def sample(count, point_xyz, nearest_temp):
        """Pick points.

        Args:
            point_xyz: In another layout,
                on two lines.

        Returns:
            Indices.
        """

    assert sample.__doc__.splitlines() == [
        *("Pick points.", "", "Args:"),
        "    count: Points to take. It may exceed N.",
        "    point_xyz: In another layout,",
        "        on two lines.",
        "    nearest_temp: `[B, N]`. Starting squared distances; 1e10 if omitted. It may be None.",
        *("", "Returns:", "    Indices."),
    ]


def test_a_parameter_that_neither_documents_fails_the_import():
    def sample(unknown):
        """Pick points.

        Returns:
            Indices.
        """

    with pytest.raises(KeyError, match="unknown"):
        arguments_from(FURTHEST_POINT_SAMPLING)(sample)
