"""Stock configs on small grids, with random weights that give some boxes."""

import importlib.util
import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from onnx_bev import streets
from onnx_bev.frames import Camera, Frame

needs_pcdet = pytest.mark.skipif(
    "PCDET" not in os.environ, reason="$PCDET names no checkout of OpenPCDet"
)
RANGE = [0, -10.24, -3, 20.48, 10.24, 1]
_SCORE_LAYERS = r"conv_cls|\.(hm|heatmap|heatmap_head)\.\d$"


def mm_config(folder, stock, changes=""):
    """A user's config, which builds on a stock one."""
    configs = Path(importlib.util.find_spec("mmdet3d").origin).parent / ".mim/configs"
    path = folder / "config.py"
    path.write_text(f"_base_ = [{str(configs / stock)!r}]\nRANGE = {RANGE}\n{changes}")
    return path


def pcdet_config(folder, stock):
    """A copy outside the checkout, with a small range, which finds OpenPCDet on the path."""
    import yaml

    settings = yaml.safe_load(Path(os.environ["PCDET"], "tools/cfgs", stock).read_bytes())
    is_nuscenes = stock.startswith("nuscenes")
    settings["DATA_CONFIG"]["POINT_CLOUD_RANGE"] = (
        [-9.6, -9.6, -5, 9.6, 9.6, 3] if is_nuscenes else RANGE
    )
    if "pillar" not in stock and not is_nuscenes:
        settings["DATA_CONFIG"]["POINT_CLOUD_RANGE"] = [0, -9.6, -3, 19.2, 9.6, 1]
    path = folder / "config.yaml"
    path.write_text(yaml.safe_dump(settings))
    return path


def sweep(seed, taken):
    """A generated street, in the units of the detector that takes these points."""
    xyz, columns = streets.generate(seed).points[::4], len(taken.columns)
    others = np.random.default_rng(seed).random((len(xyz), columns - 3), "f4")
    if taken.data_set in ("nuScenes", "Lyft", "Argoverse 2"):  # an intensity to 255, and no age
        others = (others * np.float32([255, 0])[: columns - 3]).round()
    return np.hstack([xyz, others])


def camera_frame(seed, has_points):
    """A small image of blurred noise from a camera that looks along x, and a street's points."""
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(256, size=(20, 60, 3), dtype=np.uint8)).resize((420, 130))
    cam2img = np.array([[200 + seed, 0, 210], [0, 200, 60 + seed], [0, 0, 1.0]])
    pose = np.array([[0, 0, 1, 0.1 * seed], [-1, 0, 0, 0], [0, -1, 0, 0.1], [0, 0, 0, 1]])
    xyz = streets.generate(seed).points[::4]
    points = np.column_stack([xyz, rng.random(len(xyz), "f4")]) if has_points else None
    return Frame(points, [Camera("front", image, cam2img, pose)])


def _normalise(norm, inputs):
    norm.running_var.fill_(inputs[0].square().mean() + 1e-6)


def _outputs_by_channel(layer, inputs):
    """`[channels, places]`, without the bias."""
    layer.bias.zero_()
    output = layer.forward(*inputs)
    values = getattr(output, "features", output)
    channel_axis = -1 if type(layer).__name__ == "Linear" else 1
    return values.movedim(channel_axis, 0).flatten(1)


def _scale_regression(layer, inputs):
    layer.weight /= _outputs_by_channel(layer, inputs).abs().max() + 1e-6


def _scale_scores(layer, inputs):
    """The usual place, which is empty road, gets a score of 0.01, and the fortieth best 0.35."""
    values = _outputs_by_channel(layer, inputs)
    usual = values.median(1).values
    gain = 4 / (values - usual[:, None]).flatten().topk(40).values[-1]
    layer.weight *= gain
    layer.bias.copy_(-4.6 - gain * usual)


def give_weights(detector, *inputs):
    """Keep each layer's values near 1, and let about forty places in each head pass as objects."""
    import torch

    torch.manual_seed(0)
    hooks = []
    for name, layer in detector.network.named_modules():
        if hasattr(layer, "running_var"):
            hooks.append(layer.register_forward_pre_hook(_normalise))
        elif getattr(getattr(layer, "weight", None), "ndim", 0) > 1:
            torch.nn.init.kaiming_normal_(layer.weight)
            if name.endswith("conv_offset"):  # large offsets would magnify rounding in each block
                layer.weight *= 0.02
            is_head = "head" in name and not re.search("shared|vote_", name)
            if is_head and getattr(layer, "bias", None) is not None:
                is_score = re.search(_SCORE_LAYERS, name) and getattr(detector, "grid_range", True)
                scale = _scale_scores if is_score else _scale_regression
                hooks.append(layer.register_forward_pre_hook(scale))
    detector(*map(torch.from_numpy, inputs))
    for hook in hooks:
        hook.remove()


def write_checkpoint_and_sweeps(config, checkpoint="weights.pth"):
    """In the current folder. Call it in a child, since it calls `stand_in`."""
    import torch

    from onnx_bev.torch._detectors.loading import build_detector

    torch.manual_seed(0)  # the constructors draw the biases, and `give_weights` keeps most
    detector = build_detector(Path(config))
    Path("sweeps").mkdir()
    for seed in (1, 3):
        sweep(seed, detector.point_format).tofile(f"sweeps/street{seed}.bin")
    give_weights(detector, sweep(1, detector.point_format))
    torch.save({"state_dict": detector.network.state_dict()}, checkpoint)


def write_checkpoint_for(config, frame):
    """`weights.pth` for a network with cameras. Call it in a child, since it calls `stand_in`."""
    import torch

    from onnx_bev.torch._detectors.loading import build_detector

    torch.manual_seed(0)
    detector = build_detector(Path(config))
    (tensors,) = detector.inputs.read([frame], None, None).tensors.values()
    give_weights(detector, *tensors)
    torch.save({"state_dict": detector.network.state_dict()}, "weights.pth")
