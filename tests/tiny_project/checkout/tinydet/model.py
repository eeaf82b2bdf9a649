"""The network."""

import torch

from tinydet import ops


def select(boxes, scores):
    passing = (scores > 0.5).nonzero()[:, 0]
    kept = []
    if len(passing) > 0:
        kept = passing[ops.nms(boxes[passing], scores[passing], 0.1)]
    return kept


class Network(torch.nn.Module):
    def __init__(self, class_count):
        super().__init__()
        self.head = torch.nn.Linear(4, class_count)

    def forward(self, pillars):
        logits = self.head(pillars)[:, None].squeeze()  # it fails on a single pillar
        scores, labels = logits.sigmoid().max(1)
        sizes_and_yaw = torch.ones_like(pillars) * torch.tensor([4, 2, 1.5, 0.3])
        boxes = torch.cat([pillars[:, :3], sizes_and_yaw], 1)
        kept = select(boxes, scores)
        return boxes[kept], scores[kept], labels[kept]
