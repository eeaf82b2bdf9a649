"""The data pipeline, in NumPy."""

import numpy as np


def pillar_means(points, config):
    """The mean of each pillar's points, in the order in which the pillars are first met."""
    least, greatest = np.float32(config["RANGE"]).reshape(2, 3)
    points = points[((points[:, :3] >= least) & (points[:, :3] < greatest)).all(1)]
    pillars = {}
    for point in points:
        cell = tuple(np.floor((point[:2] - least[:2]) / np.float32(config["CELL"])))
        pillars.setdefault(cell, []).append(point)
    return np.float32([np.mean(rows[: config["MOST_POINTS"]], 0) for rows in pillars.values()])
