"""A pillar encoder gets less padding only if that changes nothing."""

import pytest

torch = pytest.importorskip("torch")

from onnx_bev.torch._detectors.pillars import encode_by_count, ignores_the_amount_of_padding  # noqa: E402


def rows(pillars, cells):
    """Padded rows give values of their own, which often win the maximum."""
    return (1 - pillars + cells[:, None, 2:3]).cos()


def by_maximum(pillars, counts, cells):
    return rows(pillars, cells).amax(1) / counts[:, None]


@pytest.mark.parametrize("width", [3, 12, 32])
@pytest.mark.parametrize("most", [2, 32])
def test_the_features_stay(width, most):
    torch.manual_seed(0)
    counts, cells = torch.randint(1, min(most, width) + 1, (200,)), torch.randint(3, (200, 4))
    pillars = torch.randn(200, width, 5) * (torch.arange(width) < counts[:, None])[..., None]
    assert torch.equal(
        encode_by_count(by_maximum, pillars, counts, cells), by_maximum(pillars, counts, cells)
    )


@pytest.mark.parametrize(
    ("encode", "expected"),
    [
        (by_maximum, True),
        (lambda pillars, counts, cells: rows(pillars, cells).mean(1), False),
        (lambda *given: by_maximum(*given).softmax(0), False),
        (lambda pillars, counts, cells: pillars.reshape(-1, 32 * 4), False),
    ],
)
def test_which_encoders_may_have_less(encode, expected):
    assert ignores_the_amount_of_padding(encode, 4) == expected
