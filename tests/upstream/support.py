"""Stock configs on small grids, with random weights that give some boxes."""

import importlib.util
import os
import re
from pathlib import Path

import numpy as np
import pytest

from onnx_bev import streets

needs_pcdet = pytest.mark.skipif(
    "PCDET" not in os.environ, reason="$PCDET names no checkout of OpenPCDet"
)
RANGE = [0, -10.24, -3, 20.48, 10.24, 1]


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


def sweep(seed, columns):
    xyz = streets.generate(seed).points[::4]
    return np.hstack([xyz, np.random.default_rng(seed).random((len(xyz), columns - 3), "f4")])


def give_weights(detector, points):
    """Keep each layer's values near 1, and let about forty places in each head pass as objects."""
    import torch

    def normalise(norm, inputs):
        norm.running_var.fill_(inputs[0].square().mean() + 1e-6)

    def scale_head(layer, inputs, is_score):
        layer.bias.zero_()
        output = layer.forward(*inputs)
        values = getattr(output, "features", output).flatten()
        layer.weight *= 4 / values.topk(40).values[-1].abs() if is_score else 1 / values.abs().max()
        layer.bias.fill_(-4.6 * is_score)

    torch.manual_seed(0)
    hooks = []
    for name, layer in detector.network.named_modules():
        if hasattr(layer, "running_var"):
            hooks.append(layer.register_forward_pre_hook(normalise))
        elif getattr(layer, "weight", torch.ones(1)).dim() > 1:
            torch.nn.init.kaiming_normal_(layer.weight)
            if (
                "head" in name
                and layer.bias is not None
                and "shared" not in name
                and "vote_" not in name
            ):
                is_score = bool(re.search(r"conv_cls|\.hm\.|heatmap", name) and detector.grid_range)
                hooks.append(
                    layer.register_forward_pre_hook(
                        lambda *call, is_score=is_score: scale_head(*call, is_score)
                    )
                )
    detector(torch.from_numpy(points))
    for hook in hooks:
        hook.remove()


def write_checkpoint_and_sweeps(config, checkpoint="weights.pth"):
    """In the current folder. Call it in a child, since it calls `stand_in`."""
    import torch

    from onnx_bev.torch._detectors.loading import build_detector

    detector = build_detector(Path(config))
    Path("sweeps").mkdir()
    for seed in (1, 3):
        sweep(seed, len(detector.columns)).tofile(f"sweeps/street{seed}.bin")
    give_weights(detector, sweep(1, len(detector.columns)))
    torch.save({"state_dict": detector.network.state_dict()}, checkpoint)
