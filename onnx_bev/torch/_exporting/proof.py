"""Trying the exporters until a file agrees with PyTorch."""

from __future__ import annotations

import contextlib
import os
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onnx_bev._comparing import Tolerance, Verdict, compare
from onnx_bev._errors import Error, InputError
from onnx_bev._files import staged
from onnx_bev._opdef import Array
from onnx_bev.torch._exporting import examples as flat
from onnx_bev.torch._exporting import exporters

_EXPORTERS = {
    True: ("the default exporter", exporters.with_default_exporter),
    False: ("the tracing exporter", exporters.with_tracing_exporter),
}
_SLACK = 5
"""A whole network gathers more rounding than one operator, for which the tolerances are made."""
_FEW = 1e-4
"""A baked-in value or a wrong operation spoils a larger share of an output than this."""


class _Failure(Exception):
    """Why one exporter's file will not do."""


@dataclass
class _Proof:
    """What a file must do."""

    model: flat.FlatModel
    examples: list[list[Tensor]]
    input_names: Sequence[str]
    tolerance: Tolerance

    def __post_init__(self) -> None:
        self.traced = flat.example_to_trace(self.examples)
        self.expected = [self._in_pytorch(example) for example in self.examples]
        if not self.expected[0]:
            raise InputError("export: the model returns no tensor")

    def _in_pytorch(self, example: Sequence[Tensor]) -> list[Array]:
        return [result.numpy(force=True).copy() for result in self.model(*flat.fresh(example))]

    def verify(self, path: Path) -> None:
        import onnxruntime

        from onnx_bev._runtime.session import InferenceSession

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        with _failing("its file does not open"):
            session = InferenceSession(path, options)
        # The traced example goes first, since a failure on it has other causes.
        for number in sorted(range(len(self.examples)), key=lambda number: number != self.traced):
            given = dict(zip(self.input_names, self.examples[number], strict=True))
            with _failing(f"on example {number} its file fails", self._likely_cause(number)):
                feed = {
                    item.name: given[item.name].numpy(force=True) for item in session.get_inputs()
                }
                results = session.run(None, feed)
            self._compare(number, [item.name for item in session.get_outputs()], results)

    def _compare(self, number: int, names: Sequence[str], results: Sequence[Array]) -> None:
        expected = self.expected[number]
        if len(results) != len(expected):
            counts = f"{len(results)} outputs, and PyTorch {len(expected)}"
            raise _Failure(
                f"on example {number} its file has {counts}. {self._likely_cause(number)}"
            )
        for slot, (name, result) in enumerate(zip(names, results, strict=True)):
            verdict = compare(result, expected[slot], self.tolerance)
            if verdict.agrees:
                continue
            cause = self._cause_of_difference(number, slot, result, verdict)
            raise _Failure(f"on example {number}, output {name!r} differs: {verdict.text}. {cause}")

    def _cause_of_difference(self, number: int, slot: int, result: Array, verdict: Verdict) -> str:
        expected = self.expected[number][slot]
        again = self._in_pytorch(self.examples[number])[slot]
        if not compare(again, expected, self.tolerance).agrees:
            return "The model itself gives another result each time: it is random, or has state."
        if np.isfinite(expected).all() and not np.isfinite(result).all():
            return "Likely cause: an epsilon was optimised away, or a division met a zero."
        in_order = compare(np.sort(result, None), np.sort(expected, None), self.tolerance)
        if in_order.agrees or verdict.share_wrong < _FEW:
            return (
                "Likely cause: rounding decided a near tie in a sort, an argmax or a floor. "
                "Try another example, or export the outputs before that step."
            )
        return self._likely_cause(number)

    def _likely_cause(self, number: int) -> str:
        if number != self.traced:
            return (
                f"Likely cause: a value of example {self.traced} was baked in, by a Python `if`, "
                "`len()`, `int()`, `.item()` or a loop, or a size became an attribute."
            )
        return (
            "Likely cause: an operation that this exporter gets wrong, such as "
            "`index_add` or `scatter_reduce`; or rounding that decides a tie."
        )


@contextlib.contextmanager
def _failing(what: str, cause: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # neither the exporters nor onnxruntime have one base class
        root: BaseException = error
        while root.__cause__ is not None:
            root = root.__cause__
        first_paragraph = str(root).strip().partition("\n\n")[0]
        reason = textwrap.shorten(first_paragraph, 500)
        raise _Failure(f"{what}: {type(root).__name__}: {reason} {cause}".strip()) from error


@contextlib.contextmanager
def _for_inference(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def _completed(given: Sequence[str] | None, defaults: Sequence[str]) -> list[str]:
    given = list(given or ())[: len(defaults)]
    return [*given, *defaults[len(given) :]]


def export(
    model: nn.Module,
    examples: Sequence[tuple[Any, ...]],
    path: str | os.PathLike[str],
    *,
    dynamo: bool | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Any,
) -> None:
    """Export a model in eval mode, and write the file only if it agrees with PyTorch.

    Args:
        model: The model. Its tensors may come and go in lists and dicts; the file has them flat.
        examples: Argument tuples. Axes whose sizes differ between them become dynamic. Give at
            least two that differ in their sizes and in what is in them.
        path: Where to write. An existing file is replaced only on success.
        dynamo: True for the default exporter alone, and False for the tracing one. With None they
            are tried in that order.
        rtol: The relative tolerance; by default 5e-4, and 0 for integers.
        atol: The absolute tolerance; by default 1e-4 of an output's largest value, or of 1.
        **options: For `torch.onnx.export`, such as `input_names` or `opset_version`.

    Raises:
        Error: No exporter's file agrees. It names the example, the output and the likely cause.
        InputError: The examples do not fit together.
    """
    inputs = flat.flat_examples(examples)
    if len(inputs) == 1:
        message = "with one example, a size or a value that is baked into the file cannot be seen"
        warnings.warn(message, stacklevel=2)
    flat_model = flat.FlatModel(model, tuple(examples[0]))
    names = _completed(options.get("input_names"), flat.input_names(model, examples[0]))

    failures = []
    with _for_inference(flat_model):
        proof = _Proof(flat_model, inputs, names, Tolerance(rtol, atol, _SLACK))
        outputs = [f"output{slot}" for slot in range(len(proof.expected[0]))]
        options |= {
            "input_names": names,
            "output_names": _completed(options.get("output_names"), outputs),
        }
        for choice in _EXPORTERS if dynamo is None else [bool(dynamo)]:
            try:
                _attempt(choice, proof, Path(path), options)
                return
            except _Failure as failure:
                failures.append(failure)
                failure.args = (f"With {_EXPORTERS[choice][0]}, {failure}",)
    summary = "\n  ".join(
        [f"no export agrees with PyTorch, so {path} was not written.", *map(str, failures)]
    )
    raise Error(summary) from failures[0].__cause__


def _attempt(dynamo: bool, proof: _Proof, path: Path, options: dict[str, Any]) -> None:
    _, exporter = _EXPORTERS[dynamo]
    inputs, axes = flat.fresh(proof.examples[proof.traced]), flat.dynamic_axes(proof.examples)
    silence = contextlib.nullcontext() if options.get("verbose") else exporters.quietly()
    with staged(path) as temporary:
        with _failing("the export fails"), silence:
            exporter(proof.model, inputs, axes, temporary, options)
        proof.verify(temporary)
