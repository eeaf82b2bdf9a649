"""The nodes of camera networks, against plain statements of what their kernels do."""

import numpy as np
import onnx
import pytest

import onnx_bev
from onnx_bev import functional
from tests.passes.foreign.test_pooling import foreign
from tests.support import assert_same, stock

rng = np.random.default_rng(0)
IMAGE = rng.standard_normal((2, 4, 5, 6), "f4")


def verify(model, inputs, expected, opset):
    feed = {value.name: inputs[value.name] for value in model.graph.input}
    onnx_bev.check_model(model)
    converted = onnx_bev.convert(model)
    onnx.checker.check_model(converted, full_check=True)
    assert converted.opset_import[0].version == opset
    for session in (onnx_bev.InferenceSession(model), stock(onnx_bev.lower(model))):
        assert_same(session.run(None, feed), [expected])


def without_shapes(model):
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return model


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize(("mode", "padding", "corners"), [(0, 0, 0), (1, 1, 1), (2, 2, 0)])
@pytest.mark.parametrize(
    "name", ["mmdeploy::grid_sampler", "mmcv::grid_sampler", "::GridSampler2DTRT2"]
)
def test_grid_sampler_with_a_float64_grid(name, mode, padding, corners, opset):
    torch = pytest.importorskip("torch")
    grid = rng.uniform(-1.2, 1.2, (2, 3, 7, 2))
    expected = torch.grid_sampler(
        torch.tensor(IMAGE), torch.tensor(grid).float(), mode, padding, bool(corners)
    )
    inputs = {"x": IMAGE, "grid": grid.transpose(0, 3, 1, 2) * 10 if "TRT" in name else grid}
    attrs = {"interpolation_mode": mode, "padding_mode": padding, "align_corners": corners}
    model = foreign(*name.split("::"), inputs, attrs, opset=opset)
    verify(model, inputs, expected.numpy(), max(opset, 16))


@pytest.mark.parametrize("interpolation", [0, 1])
def test_a_quarter_turn(interpolation):
    image = IMAGE[0, :, :4, :6]
    inputs = {"img": image, "angle": np.array(90.0), "center": np.array([2, 2])}
    expected = np.zeros_like(image)
    expected[:, :, :4] = np.rot90(image[:, :, :4], axes=(1, 2))
    model = foreign("", "RotateTRT", inputs, {"interpolation": interpolation}, opset=13)
    verify(without_shapes(model), inputs, expected, 16)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_qkv(dtype):
    q, k, v = (rng.standard_normal((2, rows, 4)).astype(dtype) for rows in (3, 5, 5))
    inputs = {"q": q, "k": k, "v": v}
    expected = softmax(q @ k.transpose(0, 2, 1) / 2) @ v
    verify(foreign("", "QKVTRT", inputs, {}), inputs, expected, 11)


SHAPES, STARTS = np.array([[3, 4], [2, 1]]), np.array([0, 12])


@pytest.mark.parametrize("constants", [[], ["shapes"]])
@pytest.mark.parametrize("anchors", [1, 2, 3])
def test_bevformers_attention(anchors, constants):
    inputs = {
        "value": rng.standard_normal((2, 14, 2, 3), "f4"),
        "shapes": SHAPES,
        "references": rng.random((2, 5, 1, 2 * anchors)),
        "offsets": rng.standard_normal((2, 5, 2, 2 * 4 * 2), "f4"),
        "logits": rng.standard_normal((2, 5, 2, 2 * 4), "f4"),
    }
    references = inputs["references"].reshape(2, 5, 1, 1, anchors, 2)[
        ..., np.arange(4) % anchors, :
    ]
    locations = references + inputs["offsets"].reshape(2, 5, 2, 2, 4, 2) / SHAPES[:, None, ::-1]
    weights = softmax(inputs["logits"]).reshape(2, 5, 2, 2, 4)
    out = functional.multi_scale_deformable_attn(
        inputs["value"], SHAPES, STARTS, locations, weights
    )
    model = foreign("", "MultiScaleDeformableAttnTRT", inputs, {}, constants, 13)
    verify(without_shapes(model), inputs, out.reshape(2, 5, 2, 3), 13)


def test_sparse4d_skips_points_on_or_past_the_edge():
    features = rng.standard_normal((1, 28, 6), "f4")
    locations = rng.choice(np.float32([-0.01, 0, 0.3, 0.5, 0.9, 1, np.nan]), (1, 9, 3, 2, 2))
    weights = rng.random((1, 9, 3, 2, 2, 2), "f4")
    expected = np.zeros((1, 9, 6), "f4")
    for anchor, point, camera in np.ndindex(9, 3, 2):
        xy = locations[0, anchor, point, camera]
        if ((xy > 0) & (xy < 1)).all():
            expected[0, anchor] += functional.multi_scale_deformable_attn(
                features[:, 14 * camera : 14 * camera + 14].reshape(1, 14, 2, 3),
                *(SHAPES, STARTS, np.broadcast_to(xy, (1, 1, 2, 2, 1, 2))),
                weights[0, anchor, point, camera].T.reshape(1, 1, 2, 2, 1),
            )[0, 0]
    assert expected.any()
    inputs = {
        "features": features,
        "shapes": np.int32([SHAPES] * 2),
        "starts": np.int32([STARTS, STARTS + 14]),
    }
    inputs |= {"locations": locations, "weights": weights}
    model = foreign("custom", "DeformableAttentionAggrPlugin", inputs, {}, opset=15)
    verify(without_shapes(model), inputs, expected, 15)


@pytest.mark.parametrize("with_bias", [False, True])
@pytest.mark.parametrize(
    "name", ["mmcv::MMCVModulatedDeformConv2d", "::ModulatedDeformableConv2dTRT"]
)
def test_deformable_convolution_with_whole_offsets(name, with_bias):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxruntime", "1.32")  # older ones may lack DeformConv
    weight, bias = rng.standard_normal((6, 2, 3, 3), "f4"), rng.standard_normal(6, "f4")
    offset = np.zeros((2, 18, 3, 6), "f4")
    offset[:, 1::2] = 1  # every tap reads one pixel further right
    inputs = {"x": IMAGE, "offset": offset, "mask": np.full((2, 9, 3, 6), 0.5, "f4"), "w": weight}
    inputs |= {"b": bias} if with_bias else {}
    shifted = torch.tensor(np.pad(IMAGE, [(0, 0), (0, 0), (1, 1), (0, 2)]))
    expected = torch.conv2d(
        shifted / 2, torch.tensor(weight), torch.tensor(bias * with_bias), (2, 1), groups=2
    )
    attrs = {"stride": [2, 1], "padding": [1, 1], "dilation": 1, "groups": 2, "deform_groups": 1}
    verify(foreign(*name.split("::"), inputs, attrs, opset=13), inputs, expected.numpy(), 19)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        (
            "RotateTRT",
            {"x": IMAGE, "a": IMAGE, "c": IMAGE},
            {"interpolation": 0},
            r"expected \[C, H, W\]",
        ),
        (
            "RotateTRT",
            {"x": IMAGE[0], "a": IMAGE, "c": IMAGE},
            {"interpolation": 2},
            "expected 0 to 1",
        ),
        ("GridSampler2DTRT", {"x": IMAGE, "g": IMAGE}, {}, "'interpolation_mode' is missing"),
        ("QKVTRT", {"x": IMAGE}, {}, "it has 1 inputs, expected 3"),
    ],
)
def test_refused(op_type, inputs, attrs, message):
    with pytest.raises(onnx_bev.ModelError, match=f"node 'theirs'.*{message}"):
        onnx_bev.convert(foreign("", op_type, inputs, attrs))
