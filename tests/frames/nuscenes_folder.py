"""A small data set in nuScenes' layout, of the drive in `support.py`."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from tests.frames.support import INTRINSICS, LIDAR_MOUNT, posts_at, vehicle_at

START = 1_533_000_000_000_000
SCENES = ("scene-0103", "scene-0916")
"""The devkit's split mini_val."""
SWEEPS, KEY_FRAMES = 7, (0, 2, 6)
ON_THE_ROOF = [0.5, -0.5, 0]
CAR = {
    "translation": [-20, 3, 1],
    "size": [2, 4.5, 1.5],
    "rotation": [np.cos(0.35), 0, 0, np.sin(0.35)],
}


def _placed(x, y, z, yaw):
    return {"translation": [x, y, z], "rotation": [np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]}


def write_nuscenes(root="nuscenes"):
    """Each scene has sweeps at 20 Hz. The last point of each lies on the vehicle."""
    tables = defaultdict(list)
    camera = {"translation": [2, 0, 1.5], "rotation": [0.5, -0.5, 0.5, -0.5]}
    for channel, place, matrix in (
        ("LIDAR_TOP", _placed(*LIDAR_MOUNT), []),
        ("CAM_FRONT", camera, INTRINSICS.tolist()),
    ):
        modality = "camera" if matrix else "lidar"
        tables["sensor"].append({"token": channel, "channel": channel, "modality": modality})
        tables["calibrated_sensor"].append(
            {"token": channel, "sensor_token": channel, "camera_intrinsic": matrix, **place}
        )
    tables["category"].append({"token": "car", "name": "vehicle.car"})
    tables["instance"].append({"token": "one", "category_token": "car"})
    Path(root, "samples").mkdir(parents=True)
    for number, name in enumerate(SCENES):
        tables["scene"].append({"token": f"scene{number}", "name": name})
        for sweep in range(SWEEPS):
            _add_sweep(tables, Path(root), number, sweep)
    Path(root, "v1.0-mini").mkdir()
    for name, rows in tables.items():
        Path(root, "v1.0-mini", f"{name}.json").write_text(json.dumps(rows[::-1]))
    return Path(root)


def _add_sweep(tables, root, scene, sweep):
    sample = f"s{scene}k{min(key for key in KEY_FRAMES if key >= sweep)}"

    def capture(channel, seconds, file, previous):
        token, stamp = f"{channel}{scene}{sweep}", START + round((100 * scene + seconds) * 1e6)
        tables["ego_pose"].append({"token": token, **_placed(*vehicle_at(seconds))})
        links = {
            "sample_token": sample,
            "ego_pose_token": token,
            "calibrated_sensor_token": channel,
        }
        row = {"token": token, "timestamp": stamp, "filename": file, "prev": previous, **links}
        tables["sample_data"].append(row | {"is_key_frame": sweep in KEY_FRAMES})
        return stamp

    file, positions = (
        f"samples/{scene}{sweep}.pcd.bin",
        np.vstack([posts_at(sweep / 20), ON_THE_ROOF]),
    )
    np.column_stack([positions, np.arange(13) + 1, np.arange(13)]).astype("<f4").tofile(root / file)
    stamp = capture("LIDAR_TOP", sweep / 20, file, f"LIDAR_TOP{scene}{sweep - 1}" if sweep else "")
    if sweep in KEY_FRAMES:
        Image.new("RGB", (64, 48)).save(root / f"samples/{sample}.jpg")
        capture("CAM_FRONT", sweep / 20 - 0.02, f"samples/{sample}.jpg", "")
        tables["sample"].append(
            {"token": sample, "timestamp": stamp, "scene_token": f"scene{scene}"}
        )
        tables["sample_annotation"].append(
            {"token": sample, "sample_token": sample, "instance_token": "one", **CAR}
        )
