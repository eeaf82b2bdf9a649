"""`onnx-bev score`."""

from __future__ import annotations

import itertools
import json
from pathlib import Path

from onnx_bev._cli.destinations import file_suffix
from onnx_bev._cli.printing import say, warn
from onnx_bev._files import refuse_replacing, staged
from onnx_bev.frames._scoring.kitti import CLASSES, DIFFICULTIES, Scores, paired_files, score_files


def score(results: Path, labels: Path, split: Path | None, output: Path | None) -> None:
    if output:
        file_suffix("-o", output, [".json"])
    pairs = paired_files(results, labels, split, warn)
    refuse_replacing([output] if output else [], itertools.chain(*pairs, [split] if split else []))
    scores = score_files(pairs)
    say(f"average precision at 40 recall points, in per cent, on {len(pairs)} frames")
    say(_table(scores))
    if output:
        with staged(output) as temporary:
            temporary.write_text(f"{json.dumps(scores, indent=2)}\n", "ascii")
        say(f"wrote {output}")


def _table(scores: Scores) -> str:
    lines = [f"{'':12}{'IoU':>4}{'':6}" + "".join(f"{name:>10}" for name in DIFFICULTIES)]
    for name, least_iou, _ in CLASSES:
        for kind, values in scores[name].items():
            numbers = "".join(f"{value:10.2f}" for value in values)
            lines.append(f"{name:12}{least_iou:4}{kind:>6}{numbers}")
    return "\n".join(lines)
