"""One function for each command. Each imports what it needs, so that `--help` and `ops` start quickly."""

from __future__ import annotations

import logging
import statistics
import time as clock
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import onnx_bev
from onnx_bev._cli import manual
from onnx_bev._errors import Error, raise_problems, suggest
from onnx_bev._opdef.shapes import show
from onnx_bev._ops.registry import operators

logging.getLogger("onnx_ir").setLevel(logging.ERROR)  # the checks report a broken model themselves


def say(text: str, file: TextIO | None = None) -> None:
    """Print, with any control characters in names from the user's files made visible."""
    print("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text), file=file)


def check(
    model: Path, ascend: bool, cores: int | None, ub_bytes: int | None, dim: list[tuple[str, int]]
) -> None:
    """List every problem of a model."""
    from onnx_bev._passes.ascend import describe_sites, fix_dims
    from onnx_bev._passes.check import checked_sites
    from onnx_bev._passes.loading import load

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
    say(f"{model}: valid, with {len(sites)} onnx_bev node{'s' * (len(sites) != 1)}")


def run(
    model: Path,
    inputs: Sequence[str],
    output: Path | None,
    time: int | None,
    threads: int,
    columns: int | None,
) -> None:
    """Run a model on input files."""
    import onnxruntime

    from onnx_bev._cli.tensors import read_feed, write_npz

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = min(threads, 256), 4
    session = onnx_bev.InferenceSession(model, options)
    feed = read_feed(inputs, session, columns)
    try:
        results = session.run(None, feed)
    except Error:
        raise
    except Exception as error:  # onnxruntime's errors share no base class
        raise Error(f"the run failed: {error}") from None
    named = {meta.name: result for meta, result in zip(session.get_outputs(), results, strict=True)}
    for name, result in named.items():
        say(
            f"{name}: {result.dtype} {show(result.shape)}"
            if hasattr(result, "shape")
            else f"{name}: not a tensor"
        )
    if output:
        write_npz(output, named)
        say(f"wrote {output}")
    if time:
        times = []
        for _ in range(time):
            start = clock.perf_counter()
            session.run(None, feed)
            times.append(1000 * (clock.perf_counter() - start))
        say(
            f"{time} runs: median {statistics.median(times):.3f} ms, from {min(times):.3f} to {max(times):.3f}"
        )


def convert(model: Path, out: Path) -> None:
    """Rewrite other exporters' nodes as ours."""
    from onnx_bev._cli.models import transform

    say(transform(onnx_bev.convert, model, out))


def lower(model: Path, out: Path, keep_nodes: bool) -> None:
    """Rewrite a model in standard ONNX operators."""
    from onnx_bev._cli.models import transform

    say(transform(lambda source: onnx_bev.lower(source, keep_nodes=keep_nodes), model, out))


def ops(name: str | None) -> None:
    """List the operators, or describe one."""
    known = operators()
    if name is None:
        say("\n".join(f"{op.name:26}{manual.summary(op)}" for op in known.values()))
        return
    for op in known.values():
        if name.lower() in (op.name.lower(), op.function_name):
            say(manual.section(op))
            return
    raise Error(f"there is no operator {name!r}{suggest(name, known)}; `onnx-bev ops` lists them")


def demo(scene: Path | None, output: Path) -> None:
    """Build, check and run three models, and draw their results."""
    from onnx_bev._cli.demo import picture, pipeline, scenes, street
    from onnx_bev._cli.files import staged

    frame = scenes.read(scene) if scene else street.generate()
    with staged(output) as path:
        picture.draw(frame, pipeline.run(frame, say)).save(path, "PNG", optimize=True)
    say(f"wrote {output}")
