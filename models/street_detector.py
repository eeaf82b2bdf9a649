"""A small camera and lidar detector, trained on generated streets.

    python -m models.street_detector train
    python -m models.street_detector evaluate --seed 1 --scenes 200

It uses only public names of onnx_bev, so you can copy it. docs/walkthrough.md follows it through.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from importlib import resources
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

import onnx_bev
import onnx_bev.torch as bev
from onnx_bev import streets
from onnx_bev.geometry import Grid, camera_ranks

TRAINED = Path(str(resources.files("onnx_bev") / "street_detector.onnx"))

REACH, CELL, CELLS = 38.4, 0.6, 128
GRID = Grid(x=(-REACH, REACH, CELL), y=(-REACH, REACH, CELL), z=(-2.4, 1.6, 4))
IMAGE_SIZE, FEATURE_SIZE = (128, 352), (16, 88)
DEPTHS = np.arange(2, 50, 0.75)
LEVELS, VOXEL_POINTS, VOXELS = 8, 8, 30000
CAMERA_CHANNELS, LIDAR_CHANNELS = 16, 4 * LEVELS
STRIDE = 2
"""The heads predict one box for each square of this many cells a side."""
SIDE = CELLS // STRIDE
LEAST_SCORE, MOST_OVERLAP = 0.38, 0.05

STEPS, LEARNING_RATE = 4500, 4e-3


# The network


def conv(inputs: int, outputs: int, stride: int | tuple[int, int] = 1, size: int = 3) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class CameraBranch(nn.Module):
    """Guesses how far away each pixel is, and drops its features on the grid at that distance."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(conv(3, 16, 2), conv(16, 16, 2), conv(16, 32, (2, 1)))
        self.head = nn.Conv2d(32, len(DEPTHS) + CAMERA_CHANNELS, 1)
        # On flat ground, a pixel's row says much about its depth.
        self.row_bias = nn.Parameter(torch.zeros(len(DEPTHS), FEATURE_SIZE[0], 1))

    def forward(self, images: Tensor, *ranks: Tensor) -> Tensor:
        pixels = images.permute(0, 3, 1, 2).float() / 128 - 1
        depth, features = self.head(self.backbone(pixels)).split([len(DEPTHS), CAMERA_CHANNELS], 1)
        depth = (depth + self.row_bias).softmax(1)
        shape = (1, *GRID.shape, CAMERA_CHANNELS)
        pooled = bev.bev_pool_v3(depth, features.permute(0, 2, 3, 1), *ranks, shape).squeeze(2)
        return pooled.tanh()  # a near cell sums far more pixels than a distant one


def lidar_map(points: Tensor) -> Tensor:
    """For each voxel: whether it holds points, and where in it they lie on average."""
    least, greatest, height = GRID.z
    size, corner = [CELL, CELL, height / LEVELS], [-REACH, -REACH, least]
    voxels, coordinates, counts = bev.voxelization(
        points, size, [*corner, REACH, REACH, greatest], VOXEL_POINTS, VOXELS
    )
    level, row, column = coordinates.unbind(1)
    mean = voxels.sum(1) / counts[:, None]
    in_voxels = (mean - torch.tensor(corner)) / torch.tensor(size)
    from_centre = in_voxels - torch.stack([column, row, level], 1) - 0.5
    features = functional.pad(2 * from_centre, (1, 0), value=1.0)
    places = torch.stack([row, column, level, torch.zeros_like(level)], 1)
    return bev.bev_pool(features, places, 1, LEVELS, CELLS, CELLS).flatten(1, 2)


class StreetDetector(nn.Module):
    """From one frame to its boxes `[n, 7]`, their scores and their labels."""

    def __init__(self) -> None:
        super().__init__()
        self.cameras = CameraBranch()
        self.fine = nn.Sequential(conv(CAMERA_CHANNELS + LIDAR_CHANNELS, 48, STRIDE), conv(48, 48))
        self.coarse = nn.Sequential(
            conv(48, 64, 2), conv(64, 64), conv(64, 64), conv(64, 48, size=1)
        )
        self.mix = conv(48, 48)
        self.heatmap = nn.Conv2d(48, len(streets.CLASSES), 1)
        self.regression = nn.Conv2d(48, 8, 1)
        nn.init.constant_(self.heatmap.bias, -5)  # nearly every cell is empty

    def heads(self, images: Tensor, points: Tensor, *ranks: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's logits `[classes, SIDE, SIDE]` and its encoded box `[8, SIDE * SIDE]`."""
        both = torch.cat([self.cameras(images, *ranks), lidar_map(points)], 1)
        fine = self.fine(both.contiguous(memory_format=torch.channels_last))
        mixed = self.mix(fine + functional.interpolate(self.coarse(fine), scale_factor=2))
        return self.heatmap(mixed)[0], self.regression(mixed)[0].flatten(1)

    def forward(
        self,
        images: Tensor,
        points: Tensor,
        ranks_depth: Tensor,
        ranks_feat: Tensor,
        ranks_bev: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        logits, encoded = self.heads(images, points, ranks_depth, ranks_feat, ranks_bev)
        best, labels = logits.max(0, keepdim=True)
        is_peak = best == functional.max_pool2d(best[None], 3, stride=1, padding=1)[0]
        scores = (best.sigmoid() * is_peak).flatten()
        cells = (scores > LEAST_SCORE).nonzero()[:, 0]
        boxes = decode(encoded[:, cells], cells)
        scores, labels = scores[cells], labels.flatten()[cells]
        kept = bev.nms3d(boxes, scores, MOST_OVERLAP)
        return boxes[kept], scores[kept], labels[kept]


def decode(encoded: Tensor, cells: Tensor) -> Tensor:
    """The boxes of some cells: the inverse of the encoding in `targets`."""
    offset, z, log_sizes, sin, cos = encoded.t().split([2, 1, 3, 1, 1], 1)
    xy = (torch.stack([cells % SIDE, cells // SIDE], 1) + offset) * (CELL * STRIDE) - REACH
    return torch.cat([xy, z, log_sizes.exp(), torch.atan2(sin, cos) / 2], 1)


def ranks_for(scene: streets.Scene) -> dict[str, np.ndarray]:
    """The inputs that say which pixel, at which depth, falls in which cell."""
    return camera_ranks(
        scene.cam2img,
        scene.cam2lidar,
        input_size=IMAGE_SIZE,
        feature_size=FEATURE_SIZE,
        depths=DEPTHS,
        grid=GRID,
        edge="floor",
    )._asdict()


def sensor_inputs(scene: streets.Scene) -> dict[str, np.ndarray]:
    return {"images": np.stack(scene.images), "points": scene.points}


# Training


def training_street(number: int) -> streets.Scene:
    """Training takes the even seeds, which leaves the odd ones unseen."""
    return streets.generate(2 * number)


def targets(scene: streets.Scene) -> tuple[Tensor, Tensor, Tensor]:
    """The heatmap, and each visible object's cell and encoded box."""
    is_visible = scene.labels >= 0
    boxes, labels = torch.tensor(scene.boxes[is_visible]), torch.tensor(scene.labels[is_visible])
    boxes[:, 6] *= 2  # these objects look the same after a half turn, and so does twice their yaw
    centres, radii, mask, cells, encoded = bev.npu_gaussian(
        boxes, STRIDE, 0.1, 1, CELL, CELL, -REACH, -REACH, SIDE, SIDE
    )
    heatmap = bev.npu_draw_gaussian_to_heatmap(
        mask, labels + 1, centres.t(), radii, SIDE, SIDE, len(streets.CLASSES)
    )
    return heatmap, cells[mask.bool()], encoded[mask.bool()]


def heatmap_loss(logits: Tensor, heatmap: Tensor) -> Tensor:
    """CenterPoint's focal loss, which spares the cells near a centre."""
    scores = logits.sigmoid()
    on_centres = (1 - scores) ** 2 * functional.logsigmoid(logits)
    elsewhere = (1 - heatmap) ** 4 * scores**2 * functional.logsigmoid(-logits)
    return -torch.where(heatmap == 1, on_centres, elsewhere).sum()


def box_loss(predicted: Tensor, cells: Tensor, encoded: Tensor) -> Tensor:
    """A peak may be one cell off, so the eight cells around a centre learn its box too."""
    steps = torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2))
    around = cells[:, None] + steps[:, 0] + steps[:, 1] * SIDE
    wanted = encoded[:, None] - functional.pad(steps, (0, 6))
    errors = (predicted.t()[around] - wanted).abs()
    return (errors * torch.tensor([2, 2, 1, 1, 1, 1, 0.5, 0.5])).mean(1).sum()


def as_tensors(arrays: dict[str, np.ndarray]) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, arrays.values()))


def fit(steps: int) -> StreetDetector:
    """Train on a new street at every step."""
    torch.manual_seed(0)
    network = StreetDetector().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, steps, pct_start=0.15)
    ranks = as_tensors(ranks_for(training_street(0)))  # the cameras never move

    recent_losses = []
    for step in (progress := tqdm(range(steps), unit="street", mininterval=1)):
        # One street's statistics are noisy, so the last steps use BatchNorm's running ones.
        network.train(step < 0.8 * steps)
        scene = training_street(step)
        heatmap, cells, encoded = targets(scene)
        logits, predicted = network.heads(*as_tensors(sensor_inputs(scene)), *ranks)
        loss = heatmap_loss(logits, heatmap) + 0.5 * box_loss(predicted, cells, encoded)
        loss = loss / max(len(cells), 1)

        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5)
        optimiser.step()
        schedule.step()
        recent_losses = [*recent_losses[-99:], loss.item()]
        progress.set_postfix(loss=f"{np.mean(recent_losses):.3f}", refresh=False)
    return network


def export(network: StreetDetector, path: Path) -> None:
    """The examples differ in their points and their cameras, so the file takes any numbers."""
    whole, partial = training_street(0), training_street(1)
    partial.images, partial.points = partial.images[:4], partial.points[::2].copy()
    partial.cam2img, partial.cam2lidar = partial.cam2img[:4], partial.cam2lidar[:4]
    examples = [as_tensors(sensor_inputs(scene) | ranks_for(scene)) for scene in (whole, partial)]
    bev.export(network, examples, path, output_names=["boxes", "scores", "labels"])


def train(steps: int, output: Path) -> None:
    """Train the detector, and export it."""
    output.parent.mkdir(parents=True, exist_ok=True)
    export(fit(steps), output)
    print(f"wrote {output}, {output.stat().st_size / 1000:.0f} kB")


# Evaluation


def evaluate(seed: int, scenes: int, model: Path, blank_cameras: bool) -> None:
    """Run the exported file on streets that training never saw."""
    session = onnx_bev.InferenceSession(model)
    ranks = ranks_for(training_street(0))
    odd_seeds = 2 * np.random.default_rng(seed).integers(2**61, size=scenes) + 1
    counts: Counter[str] = Counter()
    for scene in map(streets.generate, tqdm(odd_seeds, unit="street", disable=None, leave=False)):
        feed = sensor_inputs(scene) | ranks
        if blank_cameras:
            feed["images"][:] = 0
        boxes, labels = session.run(["boxes", "labels"], feed)
        counts += streets.score(scene, boxes, labels)

    found = counts["right"] + counts["wrong"]
    print(f"{scenes} streets, {counts['visible']} visible objects, {counts['right']} found")
    print(f"recall {counts['right'] / max(counts['visible'], 1):.2f}")
    print(f"precision {counts['right'] / max(found, 1):.2f}")


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def count(text: str) -> int:
    if whole_number(text) == 0:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="A camera and lidar detector.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    training = commands.add_parser("train", help=train.__doc__)
    training.set_defaults(function=train)
    training.add_argument("--steps", type=count, default=STEPS, help=f"default: {STEPS}")
    training.add_argument(
        "-o", "--output", type=Path, default=TRAINED, help="default: replace the packaged file"
    )

    evaluation = commands.add_parser("evaluate", help=evaluate.__doc__)
    evaluation.set_defaults(function=evaluate)
    evaluation.add_argument("--seed", type=whole_number, default=1, help="picks the streets")
    evaluation.add_argument("--scenes", type=count, default=200, help="how many streets")
    evaluation.add_argument("--model", type=Path, default=TRAINED, help="default: the packaged one")
    evaluation.add_argument("--blank-cameras", action="store_true", help="feed black images")

    arguments = vars(parser.parse_args(argv))
    try:
        arguments.pop("function")(**arguments)
    except (onnx_bev.Error, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
