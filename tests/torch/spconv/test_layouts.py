"""Checkpoints of older releases of spconv."""

import itertools

import pytest

from onnx_bev import InputError

torch = pytest.importorskip("torch")
spconv = pytest.importorskip("onnx_bev.torch.spconv")
in_todays_layout = spconv._layouts.in_todays_layout
OUTPUT_AXIS = {"1.x": -1, "2.1": -2, "2.2": 0}
# Cin, Cout, kernel. Only the first and the last shape fit just one layout.
SIZES = [(4, 6, 3), (5, 5, 3), (3, 3, 3), (5, 3, 3), (5, 5, 1), (1, 1, 3), (4, 6, 1)]


def layers_of(sizes):
    return torch.nn.ModuleList(spconv.SubMConv3d(*size, bias=False) for size in sizes)


def by_key(model):
    return {f"{position}.weight": layer for position, layer in enumerate(model)}


def saved_by(release, model):
    weights = {}
    for key, layer in by_key(model).items():
        weight = layer.weight.detach().clone()
        moved = weight.movedim(0, OUTPUT_AXIS[release])
        weights[key] = weight.reshape(moved.shape) if layer.conv1x1 else moved
    return weights


def assert_same(weights, model):
    torch.testing.assert_close(dict(weights), dict(model.state_dict()), rtol=0, atol=0)


@pytest.mark.parametrize("release", OUTPUT_AXIS)
@pytest.mark.parametrize("sizes", [SIZES, SIZES[1:], SIZES[-2::-1]])
def test_one_telling_weight_anywhere_decides_for_the_file(release, sizes):
    source, model = layers_of(sizes), layers_of(sizes)
    weights = saved_by(release, source)
    assert_same(in_todays_layout(weights, by_key(model)), source)
    model.load_state_dict(weights)
    assert_same(model.state_dict(), source)


def test_an_old_1x1_layer_multiplies_by_its_matrix():
    old, features = torch.randn(1, 1, 1, 4, 6), torch.randn(1, 4)
    layer = spconv.SubMConv3d(4, 6, 1, bias=False)
    layer.load_state_dict({"weight": old})
    x = spconv.SparseConvTensor(features, torch.zeros(1, 4).int(), [1, 1, 1], 1)
    torch.testing.assert_close(layer(x).features, features @ old[0, 0, 0])


def test_a_file_of_square_weights_is_refused_whatever_was_loaded_before():
    telling, model = layers_of(SIZES), layers_of([(5, 5, 3), (3, 3, 3)])
    telling.load_state_dict(saved_by("1.x", telling))
    weights = saved_by("1.x", model)
    with pytest.raises(InputError, match=r"do not tell whether .*'0\.weight'"):
        in_todays_layout(weights, by_key(model))
    with pytest.raises(RuntimeError, match=r"do not tell whether .*'0\.weight'"):
        model.load_state_dict(weights, strict=False)


def test_a_weight_that_fits_todays_layout_has_it_unless_others_say_otherwise():
    source, model = layers_of([(3, 3, 3)]), layers_of([(3, 3, 3)])
    model.load_state_dict(source.state_dict())
    assert_same(model.state_dict(), source)


def test_a_file_may_mix_layouts():
    source = layers_of([(4, 6, 3), (4, 6, 5), (4, 4, 5)])
    weights = saved_by("2.1", source) | {"0.weight": source[0].weight.detach()}
    assert_same(in_todays_layout(weights, by_key(source)), source)


def test_missing_and_misshapen_weights_are_left_to_the_loader():
    model, misshapen = layers_of(SIZES[:2]), torch.ones(3, 3, 3, 4, 7)
    assert in_todays_layout({"0.weight": misshapen}, by_key(model)) == {"0.weight": misshapen}
    with pytest.raises(RuntimeError, match=r"size mismatch for 0\.weight"):
        model.load_state_dict({"0.weight": misshapen}, strict=False)


def test_a_loader_that_is_put_on_the_base_class_does_not_move_the_axes_again(monkeypatch):
    def mmdet3d_loader(*arguments):
        raise AssertionError("it would take any weight without a version for spconv 1.x's")

    monkeypatch.setattr(spconv.SparseModule, "_load_from_state_dict", mmdet3d_loader)
    for release, assign in itertools.product(OUTPUT_AXIS, [False, True]):
        source, model = layers_of(SIZES[1:]), layers_of(SIZES[1:])
        model.load_state_dict(saved_by(release, source), assign=assign)
        assert_same(model.state_dict(), source)
