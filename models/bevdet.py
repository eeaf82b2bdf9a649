"""A small camera network of BEVDet's shape, with seeded random weights: it detects nothing.

`python -m models.bevdet OUT.onnx [--scene scene.json]` exports it for that scene's cameras.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from models import exporting
from models.exporting import conv
from onnx_bev import streets
from onnx_bev._demo import scenes
from onnx_bev.geometry import Grid, Ranks, camera_ranks
from onnx_bev.torch import bev_pool_v3

GRID = Grid(x=(-51.2, 51.2, 0.8), y=(-51.2, 51.2, 0.8), z=(-5, 3, 8))
DEPTHS = np.arange(1, 60)
HEIGHT, WIDTH, CHANNELS = 256, 704, 64


class BEVDet(nn.Module):
    """From images `[cameras, 3, 256, 704]` to a heatmap and box regressions on the grid."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            conv(3, 16, 2), conv(16, 32, 2), conv(32, 64, 2), conv(64, 64, 2)
        )
        self.depth_head = nn.Conv2d(64, len(DEPTHS) + CHANNELS, 1)
        self.bev_encoder = nn.Sequential(conv(CHANNELS, 32), conv(32, 32))
        self.heatmap, self.regression = nn.Conv2d(32, 10, 1), nn.Conv2d(32, 10, 1)
        for name, values in ranks._asdict().items():
            self.register_buffer(name, torch.from_numpy(values))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        depth, feat = self.depth_head(self.backbone(images)).split([len(DEPTHS), CHANNELS], dim=1)
        ranks = (self.ranks_depth, self.ranks_feat, self.ranks_bev)
        grid = bev_pool_v3(
            depth.softmax(1), feat.permute(0, 2, 3, 1), *ranks, (1, *GRID.shape, CHANNELS)
        )
        encoded = self.bev_encoder(grid.squeeze(2))
        return self.heatmap(encoded).sigmoid(), self.regression(encoded)


def build(scene: streets.Scene) -> tuple[BEVDet, Tensor]:
    """The network for a scene's cameras, and the scene's images as its input."""
    images, scales, tops = scenes.network_images(scene, HEIGHT, WIDTH)
    ranks = camera_ranks(
        scene.cam2img,
        scene.cam2lidar,
        input_size=(HEIGHT, WIDTH),
        feature_size=(HEIGHT // 16, WIDTH // 16),
        depths=DEPTHS,
        grid=GRID,
        scale=scales,
        crop=[(0, top) for top in tops],
    )
    pixels = torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(0, 3, 1, 2)
    return exporting.randomised(BEVDet(ranks)), (pixels / 255 - 0.5).contiguous()


def export(network: BEVDet, images: Tensor, path: Path) -> None:
    exporting.export(network, path, "images", images, {}, ["heatmap", "regression"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the images are saved beside it, as .npy")
    parser.add_argument("--scene", type=Path, help="default: a generated street")
    arguments = parser.parse_args()
    network, images = build(
        scenes.read(arguments.scene) if arguments.scene else streets.generate(1)
    )
    export(network, images, arguments.out)
    np.save(arguments.out.with_suffix(".npy"), images.numpy())
