"""One function for each command. Each imports what it needs, so that `--help` starts quickly."""

from __future__ import annotations

import importlib.util
import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from onnx_bev._cli import manual
from onnx_bev._cli.destinations import file_suffix
from onnx_bev._cli.printing import say, warn
from onnx_bev._errors import Error, raise_problems, suggest
from onnx_bev._files import refuse_replacing, staged
from onnx_bev._ops.registry import operators

_DEMO_STREET = 1
"""The detector was trained on even seeds, so it has not seen this street."""

logging.getLogger("onnx_ir").setLevel(logging.ERROR)  # the checks report a broken model themselves


def check(
    model: Path,
    plugin: Sequence[Path],
    ascend: bool,
    cores: int | None,
    ub_bytes: int | None,
    dim: list[tuple[str, int]],
) -> None:
    """List every problem of a model."""
    from onnx_bev._passes.ascend import describe_sites, fix_dims
    from onnx_bev._passes.check import checked_sites
    from onnx_bev._passes.files.loading import load

    if not ascend == bool(cores) == bool(ub_bytes):
        raise Error("--ascend, --cores and --ub-bytes go together")
    loaded = load(model)
    fix_dims(loaded.model, dict(dim))
    sites = checked_sites(loaded)
    if cores and ub_bytes:
        lines, problems = describe_sites(sites, cores, ub_bytes)
        for line in lines:
            say(line)
        raise_problems(problems)
    plugged_in = sum(site.op.is_custom for site in sites)
    ours = len(sites) - plugged_in
    and_others = f" and {plugged_in} of your own" if plugged_in else ""
    say(f"{model}: valid, with {ours} onnx_bev node{'s' * (ours != 1)}{and_others}")


def export(
    inputs: Sequence[str],
    topic: str | None,
    sweeps: int | None,
    split: Path | None,
    **arguments: Any,
) -> None:
    """Turn a detector's config and checkpoint into one file, from sensor data to boxes."""
    config_is_weights = arguments["config"].suffix in (".pth", ".pt", ".ckpt", ".safetensors")
    if config_is_weights or any(text.endswith(".onnx") for text in inputs):
        raise Error("the order is: onnx-bev export CONFIG CHECKPOINT OUT.onnx SWEEP...")
    if importlib.util.find_spec("torch") is None:
        raise Error(
            'exporting needs PyTorch: run pip install ".[openpcdet]" or ".[mmdet3d]" in '
            "onnx_bev's folder"
        )
    from onnx_bev._cli import exporting
    from onnx_bev.frames._examples import examples_in
    from onnx_bev.frames._readers.paths import Choices

    choices = Choices(topic, sweeps, split)
    frames = [frame for text in inputs for frame in examples_in(Path(text), choices, warn)]
    exporting.export(inputs=frames, **arguments)


def run(**arguments: Any) -> None:
    """Run a model on input files."""
    from onnx_bev._cli import running

    running.run(running.Request(**arguments))


def score(results: Path, labels: Path, split: Path | None, output: Path | None) -> None:
    """Give KITTI's average precision for a folder of results."""
    from onnx_bev._cli import scoring

    scoring.score(results, labels, split, output)


def convert(model: Path, out: Path, plugin: Sequence[Path], fix: Sequence[str]) -> None:
    """Rewrite other exporters' nodes as ours."""
    from onnx_bev._model_files.feeding import Item
    from onnx_bev._model_files.saving import fix_from_files, model_files, save
    from onnx_bev._passes.convert import convert_in_place
    from onnx_bev._passes.files.loading import load

    items = [Item.parse(text) for text in fix]
    refuse_replacing([out], chain(plugin, model_files(model), *(item.files() for item in items)))
    loaded = load(model)
    changes = fix_from_files(loaded, items) + convert_in_place(loaded) or ["nothing to convert"]
    say("\n".join([*changes, save(loaded, out)]))


def lower(
    model: Path, out: Path, plugin: Sequence[Path], keep_nodes: bool, skip_empty_road: bool
) -> None:
    """Rewrite a model in standard ONNX operators."""
    from onnx_bev._model_files.saving import model_files, save
    from onnx_bev._passes.files.loading import load
    from onnx_bev._passes.lower import lower_in_place

    refuse_replacing([out], chain(plugin, model_files(model)))
    loaded = load(model)
    changes = lower_in_place(loaded, keep_nodes, skip_empty_road)
    say("\n".join([*changes, save(loaded, out)]))


def ops(name: str | None) -> None:
    """List the operators, or describe one."""
    known = operators()
    if name is None:
        width = max(map(len, known)) + 2
        say("\n".join(f"{op.name:{width}}{manual.summary(op)}" for op in known.values()))
        return
    for op in known.values():
        if name.lower() in (op.name.lower(), op.array_function):
            say(manual.section(op))
            return
    raise Error(f"there is no operator {name!r}{suggest(name, known)}; `onnx-bev ops` lists them")


def demo(scene: Path | None, output: Path) -> None:
    """Run a small trained detector on a generated street, and draw its boxes."""
    from onnx_bev import streets
    from onnx_bev._demo import detector, scenes
    from onnx_bev.frames import draw

    file_suffix("-o", output, [".png"])
    refuse_replacing([output], scenes.files(scene) if scene else [])
    street = scenes.read(scene) if scene else streets.generate(_DEMO_STREET)
    frame = detector.network_frame(street)
    found = detector.detector_for(frame)(frame)
    say(detector.verdict(street, found))
    with staged(output) as path:
        draw(street, found).save(path, "PNG", optimize=True)
    say(f"wrote {output}")
