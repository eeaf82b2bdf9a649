"""Seconds from starting Python to the first result, with a cold and then a warm compile cache."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from tests.benchmarks import workloads
from tests.benchmarks.harness import model
from tests.benchmarks.versus import RANKS
from tests.support import python

# A plain install has neither, but onnxruntime-extensions imports torch and numba SciPy where they find them.
_HIDE_TORCH = "import sys; sys.modules['torch'] = sys.modules['scipy'] = None\n"
_RUN = "import numpy, onnx_bev; onnx_bev.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))"


def _seconds(code, *args, env):
    start = time.perf_counter()
    python(_HIDE_TORCH + code, *args, env=env)
    return time.perf_counter() - start


def report():
    inputs, attrs = workloads.pooling("BEVDet")
    balls = workloads.ball_inputs(*workloads.keypoints("KITTI"))
    jobs = {
        "pooling": (
            model("BEVPoolV3", inputs, attrs, RANKS),
            {name: inputs[name] for name in ("depth", "feat")},
        ),
        "ball query": (
            model("StackBallQuery", balls, {"max_radius": 0.4, "sample_num": 16}),
            balls,
        ),
    }
    print(
        "\n| First result, without torch | Cold cache, s | Warm cache, s | Importing the dependencies alone, s |"
    )
    print("| --- | --- | --- | --- |")
    for name, (graph, feed) in jobs.items():
        with tempfile.TemporaryDirectory() as folder:
            files = Path(folder, "model.onnx"), Path(folder, "feed.npz")
            onnx.save(graph, files[0])
            np.savez(files[1], **feed)
            env = {**os.environ, "NUMBA_CACHE_DIR": folder}
            cold, *warm = (_seconds(_RUN, *files, env=env) for _ in range(4))
            imports = [
                _seconds("import numba, onnx_ir, onnxruntime_extensions", env=env) for _ in range(3)
            ]
        print(
            f"| {name} | {cold:.1f} | {statistics.median(warm):.1f} | {statistics.median(imports):.1f} |"
        )
