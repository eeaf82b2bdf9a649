"""Export every config of a checkout with random weights, and print how each fared.

    python -m tests.upstream.survey OpenPCDet
    python -m tests.upstream.survey mmdetection3d "configs/second/*.py"

Each config runs in a child, at full size, on a generated street. That takes about a minute for a
detector of one stage, and several for the others.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import onnx_bev
from onnx_bev import streets
from onnx_bev.frames import Frame
from tests.upstream.support import give_weights, sweep

_ALL_CONFIGS = ("tools/cfgs/*_models/*.yaml", "configs/[!_]*/*.py")
_STREET = 1


def _frame_for(detector):
    lidar = getattr(detector, "lidar", detector)
    points = None if lidar is None else sweep(_STREET, lidar.point_format)
    return Frame(points, streets.generate(_STREET).cameras)


def export_one(config):
    """Returns the table's cells for it."""
    import torch

    from onnx_bev.torch._detectors.failures import running_upstream
    from onnx_bev.torch._detectors.loading import build_detector

    torch.manual_seed(0)
    detector = build_detector(config)
    frame = _frame_for(detector)
    (tensors,) = detector.inputs.read([frame], None, None).tensors.values()
    with running_upstream("upstream's detector fails", detector.project), torch.no_grad():
        give_weights(detector, *tensors)
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "weights.pth")
        torch.save({"state_dict": detector.network.state_dict()}, checkpoint)
        del detector
        report = onnx_bev.torch.export_detector(config, checkpoint, Path(folder, "out.onnx"), frame)
    guards = f", guarded lines: {len(report.guarded)}" * bool(report.guarded)
    result = f"Exports: {report.matched} {report.noun} within {report.largest_error:.0e}{guards}"
    return "; ".join([result, *(text[:200] for text in report.warnings)])


def _in_a_child(config):
    command = [sys.executable, "-m", "tests.upstream.survey", "--one", config]
    done = subprocess.run(command, capture_output=True, text=True)
    last_line, *_ = (done.stderr if done.returncode else done.stdout).splitlines()[::-1] or [""]
    return f"Fails with status {done.returncode}: {last_line}" if done.returncode else last_line


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("patterns", nargs="*", default=_ALL_CONFIGS, help="default: every config")
    parser.add_argument("--one", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        warnings.simplefilter("ignore")
        try:
            print(export_one(arguments.checkout))
        except onnx_bev.Error as error:
            print("Refused:", " ".join(str(error).split())[:300])
        return

    checkout = arguments.checkout.resolve()
    configs = sorted({path for pattern in arguments.patterns for path in checkout.glob(pattern)})
    print("| Config | Result | Seconds |\n| --- | --- | --- |")
    exported = 0
    for config in configs:
        start = time.perf_counter()
        result = _in_a_child(config).replace("|", "\\|")
        exported += result.startswith("Exports")
        seconds = time.perf_counter() - start
        print(f"| {config.relative_to(checkout)} | {result} | {seconds:.0f} |", flush=True)
    print(f"\n{exported} of {len(configs)} configs export")


if __name__ == "__main__":
    main()
