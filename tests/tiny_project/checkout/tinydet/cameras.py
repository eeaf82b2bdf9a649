"""A camera network and its data pipeline. It lifts pixels into a grid, and may remember the grid."""

import numpy as np
import torch
from PIL import Image

DEPTHS = (3.1, 6.3, 9.7)
CELLS, CELL = 8, 3


def load_image(path, cam2img):
    """Shrink it, cut the sky off, and normalise it as BGR. The intrinsics follow."""
    with Image.open(path) as image:
        scale = 28 / image.width
        image = image.resize((28, round(image.height * scale))).crop((2, 4, 26, 20))
    pixels = (np.float32(image)[..., ::-1] - [100, 120, 140]) / [50, 60, 70]
    adapting = np.array([[scale, 0, -2], [0, scale, -4], [0, 0, 1]])
    return np.float32(pixels).transpose(2, 0, 1), adapting @ cam2img


class Network(torch.nn.Module):
    def __init__(self, class_count):
        super().__init__()
        self.features = torch.nn.Conv2d(3, 4, 4, 4)
        self.head = torch.nn.Linear(4, class_count)

    def positions(self, intrinsics, poses):
        """Where each feature's pixel lies at each depth: `[cameras, depths, pixels, 3]`."""
        rows, columns = torch.meshgrid(
            torch.arange(2.0, 16, 4), torch.arange(2.0, 24, 4), indexing="ij"
        )
        pixels = torch.stack([columns, rows, torch.ones_like(rows)]).flatten(1)
        rays = (poses[:, :3, :3] @ torch.inverse(intrinsics) @ pixels).transpose(1, 2)
        return rays[:, None] * torch.tensor(DEPTHS)[:, None, None] + poses[:, None, None, :3, 3]

    def grid(self, images, intrinsics, poses):
        """`[CELLS * CELLS, 4]`, the sums of the features that lie in each cell."""
        features = self.features(images).flatten(2).transpose(1, 2)
        features = features[:, None].expand(-1, len(DEPTHS), -1, -1).reshape(-1, 4)
        places = self.positions(intrinsics, poses).reshape(-1, 3)
        x, y = (places[:, :2] / CELL + CELLS / 2).floor().clamp(0, CELLS - 1).long().unbind(1)
        is_inside = torch.arange(CELLS * CELLS)[:, None] == x * CELLS + y
        return is_inside.float() @ features

    def boxes(self, grid):
        """One for each cell. Its features give its height and its yaw."""
        scores, labels = self.head(grid).sigmoid().max(1)
        cells = torch.arange(CELLS * CELLS)
        middles = (torch.stack([cells // CELLS, cells % CELLS], 1) + 0.5 - CELLS / 2) * CELL
        sizes = torch.tensor([4, 2, 1.5]).expand(CELLS * CELLS, 3)
        return torch.cat([middles, grid[:, :1], sizes, grid[:, 1:2]], 1), scores, labels

    def occupancy(self, grid):
        return self.head(grid).argmax(1).reshape(CELLS, CELLS, 1).byte()

    def with_memory(self, grid, last_grid, speed):
        return grid + last_grid / (2 + speed.abs())
