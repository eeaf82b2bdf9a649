"""Our steps on images, against the libraries that upstream uses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

torch = pytest.importorskip("torch")

from onnx_bev.torch._adapt.torchvision import rotate  # noqa: E402
from onnx_bev.torch._detectors.cameras.resizing import (  # noqa: E402
    PILLOW_KERNELS,
    Crop,
    OpenCvResize,
    PillowResize,
)

SIZES = st.tuples(st.integers(6, 70), st.integers(6, 70))
quick = settings(max_examples=60, deadline=None, derandomize=True)


def noise(size):
    """It is partly black and white, which makes a cubic kernel overshoot."""
    values = np.random.default_rng(size).integers(-100, 356, (size[1], size[0], 3))
    return values.clip(0, 255).astype(np.uint8)


def ours(step, image):
    return step(torch.from_numpy(image)[None])[0].numpy()


@quick
@given(SIZES, SIZES, st.sampled_from(list(PILLOW_KERNELS)))
def test_resizing_equals_pillows(size, new_size, kernel):
    image = Image.fromarray(noise(size))
    found = ours(PillowResize.like(image, new_size, kernel), noise(size))
    np.testing.assert_array_equal(found, image.resize(new_size, kernel))


@quick
@given(SIZES, SIZES, st.booleans())
def test_resizing_equals_opencvs(size, new_size, are_bytes):
    cv2 = pytest.importorskip("cv2")
    image = noise(size) if are_bytes else noise(size).astype(np.float32)
    found = ours(OpenCvResize(size, new_size, are_bytes), image)
    np.testing.assert_allclose(found, cv2.resize(image, new_size), rtol=0, atol=2e-3)


@pytest.mark.parametrize("box", [(2, 3, 7, 5), (-2, -1, 12, 9), (4, -3, 11, 2)])
def test_cropping_equals_pillows(box):
    expected = Image.fromarray(noise((9, 6))).crop(box)
    np.testing.assert_array_equal(ours(Crop((9, 6), box), noise((9, 6))), expected)


@pytest.mark.parametrize("angle", [0, 4.7, -27.1, 355.2])
@pytest.mark.parametrize("center", [(10, 8), (33, 31)])
def test_rotating_equals_pillows_as_torchvisions_does(angle, center):
    image = noise((20, 16))
    found = rotate(torch.from_numpy(image).permute(2, 0, 1).float(), angle, center=center)
    np.testing.assert_array_equal(
        found.permute(1, 2, 0), Image.fromarray(image).rotate(angle, center=center)
    )
