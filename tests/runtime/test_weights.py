"""Every way of supplying weights gives what stock onnxruntime gives, and options stay the user's."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import onnx_bev
from tests.support import parse

FOLDER_KEY = "session.model_external_initializers_file_folder_path"
ROWS = 300
"""Enough for a weight to count as large."""
IS_OLD = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32)
each_kind = pytest.mark.parametrize("ours", [False, True], ids=["standard", "ours"])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, value, ours, rows=ROWS, external=True):
    """A model with the outputs `w + 0` and `v + 0`. With `ours`, `w` is our node's constant."""
    first = "onnx_bev.SelectWithBytesMask(w, x, mask)" if ours else "Add(w, x)"
    model = parse(f"""g (float x, bool[{rows}, 1] mask) => (float[{rows}, 1] y, float[{rows}, 1] z)
        {{ y = {first}  z = Add(v, x) }}""")
    for name in "wv":
        model.graph.initializer.append(numpy_helper.from_array(weights(value, rows), name))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="w.bin", size_threshold=0)
    return path


def weights(value, rows=ROWS):
    return np.full((rows, 1), value, "f4")


def used(session):
    """The values of `w` and `v` with which a session runs."""
    feed = {"x": np.zeros((), "f4"), "mask": np.zeros(session.get_inputs()[1].shape, bool)}
    return [result.mean() for result in session.run(None, feed)]


def by_file(options, rows):
    if not hasattr(options, "add_external_initializers_from_files_in_memory"):
        pytest.skip("this onnxruntime takes no files in memory")
    data = weights(7, rows).tobytes() * 2
    options.add_external_initializers_from_files_in_memory(["w.bin"], [data], [len(data)])
    return data


def by_name(options, rows):
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(weights(7, rows)) for _ in "wv"]
    options.add_external_initializers(["w", "v"], values)
    return values


def by_sharing(options, rows):
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(weights(7, rows)) for _ in "wv"]
    for name, value in zip("wv", values, strict=True):
        options.add_initializer(name, value)
    return values


def by_folder(options, rows):
    save("other/m.onnx", 7, False, rows)
    options.add_session_config_entry(FOLDER_KEY, os.path.abspath("other"))


@each_kind
@pytest.mark.parametrize("rows", [4, ROWS])
@pytest.mark.parametrize("source", ["path", "path without its data", "bytes"])
@pytest.mark.parametrize("supply", [by_file, by_name, by_sharing, by_folder])
def test_the_users_weights_win(supply, source, rows, ours):
    options = onnxruntime.SessionOptions()
    _kept_alive = supply(options, rows)

    def opened(library, path):
        if source != "path":
            Path(path).with_name("w.bin").unlink()
        try:
            return used(
                library.InferenceSession(
                    Path(path).read_bytes() if source == "bytes" else path, options
                )
            )
        except Exception as error:
            return (
                "refused" if library is onnxruntime or isinstance(error, onnx_bev.Error) else error
            )

    expected = opened(onnxruntime, save("stock/m.onnx", 1, False, rows))
    if expected != [7, 7] and (supply is not by_sharing or source == "path"):
        assert IS_OLD
        pytest.skip("this onnxruntime ignores the folder for a model that has a path")
    assert opened(onnx_bev, save("ours/m.onnx", 1, ours, rows)) == expected


def test_a_shared_initializer_replaces_an_inline_constant():
    options = onnxruntime.SessionOptions()
    _kept_alive = by_sharing(options, ROWS)
    path = save("m.onnx", 1, True, external=False)
    assert used(onnx_bev.InferenceSession(path, options)) == [7, 7]


@each_kind
@pytest.mark.parametrize("with_provider", [False, True])
def test_options_change_no_later_session(with_provider, ours):
    options = onnxruntime.SessionOptions()
    options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    if with_provider:
        devices = onnxruntime.get_ep_devices()
        cpus = [device for device in devices if device.ep_name == "CPUExecutionProvider"]
        options.add_provider_for_devices(cpus, {})
    first = onnx_bev.InferenceSession(save("a/m.onnx", 1, ours), options)
    later = save("b/m.onnx", 7, False)
    for reused in (options, first.get_session_options()):
        assert used(onnxruntime.InferenceSession(later, reused)) == [7, 7]
        assert reused.execution_mode == onnxruntime.ExecutionMode.ORT_PARALLEL
    assert used(onnx_bev.InferenceSession(save("c/m.onnx", 3, ours), options)) == [3, 3]
    first.set_providers()
    assert used(first) == [1, 1]
    with pytest.raises(RuntimeError):
        options.get_session_config_entry("session.intra_op.allow_spinning")


def hugging_face_layout(ours):
    save("blobs/m.onnx", 1, ours)
    Path("snapshots/main").mkdir(parents=True)
    for name, blob in (("m.onnx", "aa"), ("w.bin", "bb")):
        Path("blobs", name).rename(f"blobs/{blob}")
        Path("snapshots/main", name).symlink_to(f"../../blobs/{blob}")
    return "snapshots/main/m.onnx"


def hard_link(ours):
    path = save("m.onnx", 1, ours)
    os.link("w.bin", "backup.bin")
    return path


def linked_folder(ours):
    save("real/m.onnx", 1, ours)
    Path("link").symlink_to("real")
    return "link/m.onnx"


@each_kind
@pytest.mark.parametrize("layout", [hugging_face_layout, hard_link, linked_folder])
def test_linked_files(layout, ours):
    if IS_OLD and not ours:
        pytest.skip("onnxruntime decides, and its rule has changed")
    path = layout(ours)
    onnx_bev.check_model(path)
    for options in (None, onnxruntime.SessionOptions()):
        assert used(onnx_bev.InferenceSession(path, options)) == [1, 1]
    assert used(onnx_bev.InferenceSession(onnx_bev.lower(path))) == [1, 1]


@each_kind
@pytest.mark.parametrize("escape", ["link", "relative", "absolute"])
def test_data_outside_the_models_folder_is_refused(escape, ours):
    if IS_OLD and not ours:
        pytest.skip("onnxruntime decides, and its rule has changed")
    path = save("inside/m.onnx", 1, ours)
    Path("inside/w.bin").rename("secret.bin")
    if escape == "link":
        Path("inside/w.bin").symlink_to("../secret.bin")
    else:
        model = onnx.load(path, load_external_data=False)
        location = "../secret.bin" if escape == "relative" else os.path.abspath("secret.bin")
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        Path(path).write_bytes(model.SerializeToString())
    with_options = lambda path: onnx_bev.InferenceSession(path, onnxruntime.SessionOptions())  # noqa: E731
    for function in (onnx_bev.check_model, onnx_bev.lower, onnx_bev.InferenceSession, with_options):
        with pytest.raises(onnx_bev.ModelError, match=r"(?i)outside|escapes|absolute"):
            function(path)
