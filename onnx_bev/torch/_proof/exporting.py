"""Trying the exporters until a file agrees with PyTorch."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from onnx_bev._errors import Error, InputError
from onnx_bev._files import staged
from onnx_bev.torch._export import exporters
from onnx_bev.torch._export.quiet import quietly
from onnx_bev.torch._export.source_lines import Line
from onnx_bev.torch._proof import edges
from onnx_bev.torch._proof import flat_model as flat
from onnx_bev.torch._proof.comparison import network_tolerance
from onnx_bev.torch._proof.elements import ElementsInPlace
from onnx_bev.torch._proof.non_tensors import is_same
from onnx_bev.torch._proof.proof import Example, Failure, Proof, failing
from onnx_bev.torch._proof.rows import RowsInAnyOrder, misfit

_EXPORTERS = {
    True: ("the default exporter", exporters.with_default_exporter),
    False: ("the tracing exporter", exporters.with_tracing_exporter),
}

_one_at_a_time = threading.RLock()
"""PyTorch's exporters keep their state in globals."""


@contextlib.contextmanager
def for_export(model: nn.Module) -> Iterator[None]:
    """Put a model in eval mode, and then back through its own `train`, which may do more."""
    with _one_at_a_time, torch.no_grad():
        modes = {module: module.training for module in model.modules()}
        try:
            model.eval()
            yield
        finally:
            for module, training in modes.items():  # each comes before its children
                if module.training != training:
                    module.train(training)


def write_proved(
    model: nn.Module,
    proof: Proof,
    path: Path,
    dynamo: bool | None,
    options: Mapping[str, Any],
    dynamic_axes: Sequence[Sequence[int]],
    finish: Callable[[Path], None] = lambda path: None,
) -> list[Line]:
    """Write the first file that passes the proof, once `finish` has had its turn to edit it.

    Returns:
        The lines whose answers the file assumes, and checks on every run.
    """
    failures = []
    for choice in _EXPORTERS if dynamo is None else [bool(dynamo)]:
        name, exporter = _EXPORTERS[choice]
        job = _job(model, proof, dynamic_axes, options)
        silence = contextlib.nullcontext() if options.get("verbose") else quietly()
        try:
            with staged(path) as temporary:
                with failing("the export fails", job.node_lines), silence:
                    guards = exporter(job, temporary)
                    finish(temporary)
                proof.verify(temporary, job.node_lines)
                edges.drop_outputs(temporary, proof.traced.edge_count)
            return list(dict.fromkeys(guard.line for guard in guards if guard.line))
        except Failure as failure:
            failure.args = (f"With {name}, {failure}",)
            failures.append(failure)
    summary = [f"no export agrees with PyTorch, so {path} was not written.", *map(str, failures)]
    raise Error("\n  ".join(summary)) from failures[0].__cause__


def _job(
    model: nn.Module,
    proof: Proof,
    dynamic_axes: Sequence[Sequence[int]],
    options: Mapping[str, Any],
) -> exporters.Job:
    on_edges = [f"before_rounding{number}" for number in range(proof.traced.edge_count)]
    output_names = [*options["output_names"], *on_edges]
    return exporters.Job(
        edges.WithEdgesAsOutputs(model) if on_edges else model,
        flat.fresh(proof.traced.inputs),
        dynamic_axes,
        [*(output.ndim for output in proof.traced.expected), *(1 for _ in on_edges)],
        proof.traced.size_readers,
        {**options, "input_names": proof.input_names, "output_names": output_names},
    )


def _describe_guard(line: Line) -> str:
    return (
        f"{line} reads a size or a value that depends on the inputs. The file follows the answer "
        "that the examples gave, and a run with another answer fails"
    )


def _doubts(proof: Proof, output_names: Sequence[str]) -> Iterator[str]:
    """What a proof that passed has not shown."""
    first, *others = proof.examples
    if all(is_same(other.inputs, first.inputs) for other in others):
        yield "with one example, the file takes only its sizes, and is proved on no other values"
    if proof.reference.fixed_arguments:
        listed = ", ".join(proof.reference.fixed_arguments)
        yield f"only tensors become inputs, so the file holds these as constants: {listed}"
    if proof.traced.dropped:
        listed = ", ".join(proof.traced.dropped)
        yield f"only tensors become outputs, so the file leaves these out: {listed}"
    unproved = [
        name
        for slot, name in enumerate(output_names)
        if all(np.all(item.expected[slot] != item.expected[slot]) for item in proof.examples)
    ]
    if unproved:
        yield f"nothing is proved about {unproved}, which every example leaves empty or all NaN"
    if unsettled := sum(outcome.unsettled for outcome in proof.outcomes.values()):
        matched = sum(outcome.matched for outcome in proof.outcomes.values())
        yield (
            f"{matched} rows agree. Only the file or only PyTorch has {unsettled} more, "
            "which lie so near a threshold or a tie that rounding decides them"
        )


def _completed(given: Sequence[str] | None, defaults: Sequence[str]) -> list[str]:
    given = list(given or ())[: len(defaults)]
    return [*given, *defaults[len(given) :]]


def _refuse_bad_arguments(model: Any, **tolerances: float | None) -> None:
    if not callable(model):
        raise InputError(f"export: 'model' is a {type(model).__name__}, expected a module")
    for name, value in tolerances.items():
        if value is not None and not 0 <= value <= math.inf:
            raise InputError(f"export: {name!r} is {value}, expected a number of at least 0")


def _refuse_unfit_results(examples: Sequence[Example], traced: Example, unordered: bool) -> None:
    if not traced.expected:
        only = f", only {', '.join(traced.dropped)}" if traced.dropped else ""
        raise InputError(f"export: the model returns no tensor{only}")
    for example in examples if unordered else ():
        if problem := misfit(example.expected):
            raise InputError(f"export: 'unordered' needs outputs with rows, but {problem}")


def export(
    model: nn.Module | Callable[..., Any],
    examples: Sequence[tuple[Any, ...]],
    path: str | os.PathLike[str],
    *,
    dynamo: bool | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    unordered: bool = False,
    **options: Any,
) -> None:
    """Export a model in eval mode, and write the file only if it agrees with PyTorch.

    Where Python reads a size or a value that depends on the inputs, as an `if` does, the file
    checks on every run that the answer is still the same, and fails if it is not. A warning names
    each such line. Others tell of what the examples could not show, such as an empty output.

    Args:
        model: A module or a function. Its tensors may come and go in lists and dicts; the file has
            them flat. Any other argument becomes a constant.
        examples: Argument tuples. Axes whose sizes differ between them become dynamic. Give at
            least two that differ in their sizes and in what is in them.
        path: Where to write. An existing file is replaced only on success.
        dynamo: True for the default exporter alone, and False for the tracing one. With None they
            are tried in that order.
        rtol: The relative tolerance; by default 5e-4, and 0 for integers.
        atol: The absolute tolerance. By default each element has its own: as much as rounding is
            seen to move it in PyTorch, and at least 1e-6.
        unordered: The outputs share their first axis, and its rows may come in any order. A row
            that rounding puts on the other side of a threshold is then only warned of.
        **options: For `torch.onnx.export`, such as `input_names` or `opset_version`.

    Raises:
        Error: No exporter's file agrees. It names the example, the output and the likely cause.
        InputError: The examples do not fit together, or a tolerance is negative or NaN.
    """
    _refuse_bad_arguments(model, rtol=rtol, atol=atol)
    inputs = flat.flat_examples(model, examples)
    flat_model = flat.FlatModel(model, examples[0])
    input_names = _completed(options.get("input_names"), flat_model.input_names)
    with for_export(flat_model):
        runs = [
            Example.run(flat_model, f"example {number}", tensors)
            for number, tensors in enumerate(inputs)
        ]
        traced = runs[flat.example_to_trace(inputs)]
        _refuse_unfit_results(runs, traced, unordered)
        comparison = RowsInAnyOrder if unordered else ElementsInPlace
        tolerance = network_tolerance(rtol, atol)
        proof = Proof(flat_model, runs, traced, input_names, comparison(tolerance))
        defaults = [f"output{slot}" for slot in range(len(traced.expected))]
        options["output_names"] = _completed(options.get("output_names"), defaults)
        dynamic_axes = flat.dynamic_axes(inputs)
        guarded = write_proved(flat_model, proof, Path(path), dynamo, options, dynamic_axes)
    for doubt in _doubts(proof, options["output_names"]):
        warnings.warn(doubt, stacklevel=2)
    for line in guarded:
        warnings.warn_explicit(_describe_guard(line), UserWarning, line.file, line.number)
