"""Checkpoints as they are really saved."""

import collections

import numpy as np
import pytest

import onnx_bev

torch = pytest.importorskip("torch")

from onnx_bev.torch import spconv  # noqa: E402
from onnx_bev.torch._detectors.checkpoints import load_weights, read_weights  # noqa: E402


def network():
    layers = spconv.SubMConv3d(4, 6, 3), spconv.SubMConv3d(6, 6, 3), spconv.SubMConv3d(6, 5, 1)
    return spconv.SparseSequential(*layers, torch.nn.BatchNorm1d(5)).requires_grad_(False)


def loaded(content, tmp_path, **options):
    torch.save(content, tmp_path / "weights.pth", **options)
    target = network()
    notes = load_weights(target, read_weights(tmp_path / "weights.pth"), tmp_path / "weights.pth")
    return target.state_dict(), notes


class ConfigDict(dict):
    pass


class History:
    def __init__(self):
        self.losses, self.summary = np.arange(3.0), History.__init__


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def under(prefix, state):
    return {prefix + name: value for name, value in state.items()}


WRAPPINGS = {
    "bare": lambda state: state,
    "OpenPCDet's": lambda state: {
        "model_state": state,
        "optimizer_state": {"state": collections.defaultdict(dict, a={}), "lr": np.float64(0.1)},
    },
    "mmengine's": lambda state: {
        "state_dict": state,
        "message_hub": {"loss": History()},
        "meta": {"cfg": ConfigDict(model=1)},
    },
    "averaged": lambda state: {"n_averaged": torch.tensor(5), **under("module.", state)},
    "Lightning's": lambda state: {
        "state_dict": {**under("net._orig_mod.", state), "loss.weight": torch.ones(3)},
    },
    "the tutorial's": lambda state: {"epoch": 3, "model_state_dict": state},
    "twice the same": lambda state: {"best": state, "last": under("", state)},
    "beside a larger teacher": lambda state: {
        "teacher": {name: value.repeat(2, *[1] * value.dim()) for name, value in state.items()},
        "student": state,
    },
    "from several GPUs": lambda state: {
        "model": {f"module.{key}": value for key, value in state.items()}
    },
}


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_every_weight_arrives(wrapping, is_zip, tmp_path):
    state = network().state_dict()
    found, notes = loaded(
        WRAPPINGS[wrapping](state), tmp_path, _use_new_zipfile_serialization=is_zip
    )
    torch.testing.assert_close(found, state, rtol=0, atol=0)
    assert notes == []


def test_the_oldest_sparse_layout(tmp_path):
    state = network().state_dict()
    old = {key: value.movedim(0, -1) if value.dim() == 5 else value for key, value in state.items()}
    old["2.weight"] = state["2.weight"].reshape(1, 1, 1, 6, 5)
    torch.testing.assert_close(loaded(old, tmp_path)[0], state, rtol=0, atol=0)


@pytest.mark.parametrize("is_zip", [True, False])
def test_nothing_that_it_names_is_run(is_zip, tmp_path):
    content = {"state_dict": network().state_dict(), "meta": Trap(tmp_path / "sprung")}
    loaded(content, tmp_path, _use_new_zipfile_serialization=is_zip)
    assert not (tmp_path / "sprung").exists()
    with pytest.raises(Exception, match="Unsupported global"):  # and the name is not left allowed
        torch.load(tmp_path / "weights.pth", weights_only=True)


def test_weights_that_do_not_fit_are_named(tmp_path):
    state = dict(network().state_dict(), extra=torch.ones(1))
    del state["3.num_batches_tracked"]
    (note,) = loaded(state, tmp_path)[1]
    assert "the config has no 'extra'" in note
    del state["0.bias"]
    state["1.weight"] = torch.ones(7, 3, 3, 3, 6)
    message = r"lacks '0.bias'; '1.weight' is \[7, 3, 3, 3, 6\], expected \[6, 3, 3, 3, 6\]"
    with pytest.raises(onnx_bev.InputError, match=message):
        loaded(state, tmp_path)


@pytest.mark.parametrize(
    "content", [{"epoch": 1}, torch.nn.Linear(1, 1)], ids=["no weights", "a whole module"]
)
def test_what_is_no_state_dict(content, tmp_path):
    with pytest.raises(onnx_bev.InputError, match="holds no state dict"):
        loaded(content, tmp_path)


@pytest.mark.parametrize("content", [b"", b"<html>", b"PK\x03\x04", None])
def test_a_file_that_is_no_checkpoint(content, tmp_path):
    if content is not None:
        (tmp_path / "weights.pth").write_bytes(content)
    with pytest.raises(onnx_bev.InputError, match=r"cannot read .*weights\.pth"):
        read_weights(tmp_path / "weights.pth")


def test_weights_left_over_inside_a_part_are_refused(tmp_path):
    state = network().state_dict()
    untrained = {"0.loss_cls.code_weights": torch.ones(7), "0.index": torch.arange(3)}
    assert loaded(state | untrained, tmp_path)[1] == []
    with pytest.raises(onnx_bev.InputError, match=r"no place for '0\.extra\.weight'"):
        loaded(state | {"0.extra.weight": torch.ones(1)}, tmp_path)


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_damaged_tensor(has_checksums, tmp_path):
    path = tmp_path / "weights.pth"
    with torch.utils.serialization.config.patch({"save.compute_crc32": has_checksums}):
        torch.save({"weight": torch.ones(9000)}, path)
    assert read_weights(path)["weight"].all()
    data = path.read_bytes()
    path.write_bytes(data[:9000] + bytes(400) + data[9400:])
    if has_checksums:
        with pytest.raises(onnx_bev.InputError, match="is damaged"):
            read_weights(path)


def test_safetensors(tmp_path):
    from safetensors.torch import save_file

    path, state, target = tmp_path / "model.safetensors", network().state_dict(), network()
    save_file(under("model.", state), path)
    load_weights(target, read_weights(path), path)
    torch.testing.assert_close(target.state_dict(), state, rtol=0, atol=0)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(onnx_bev.InputError, match="as a safetensors file"):
        read_weights(path)


def test_of_two_sets_the_one_that_upstream_tests_is_taken(tmp_path):
    path, tested, averaged = tmp_path / "w.pth", network().state_dict(), network().state_dict()
    content = {"ema": under("module.", averaged), "state_dict": under("module.", tested)}
    content["itself"] = content
    torch.save(content, path)
    target, saved = network(), read_weights(path)
    (note,) = load_weights(target, saved, path, usual_key="state_dict")
    assert "'ema.module'" in note and torch.equal(target[0].weight, tested["0.weight"])
    assert load_weights(target, saved, path, "ema.module", "state_dict") == []
    assert torch.equal(target[0].weight, averaged["0.weight"])
    with pytest.raises(onnx_bev.InputError, match=r"several sets .* 'ema.module', 'state_dict"):
        load_weights(target, saved, path, usual_key="model_state")
    with pytest.raises(onnx_bev.InputError, match="no set of weights 'swa'"):
        load_weights(target, saved, path, "swa")
