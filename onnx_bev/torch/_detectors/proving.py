"""Writing a detector's file, proved on the user's frames and on others made from them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
import torch

from onnx_bev import _detector_info
from onnx_bev._detector_info import DetectorInfo
from onnx_bev._errors import Error, InputError
from onnx_bev._passes.files.loading import load
from onnx_bev._passes.streamlining import streamline
from onnx_bev.torch._detectors.failures import running_upstream
from onnx_bev.torch._detectors.interface import Inputs, Shapes, Tensors
from onnx_bev.torch._detectors.module import DetectorModule
from onnx_bev.torch._proof import exporting
from onnx_bev.torch._proof.flat_model import FlatModel
from onnx_bev.torch._proof.proof import Example, Proof

Progress = Callable[[str, int], object]
"""Called as each step starts, with its name and the number of steps in all."""

_EMPTY = "an empty frame"
_LARGE_ERROR = 0.05
"""In metres, radians or a score."""


@dataclass
class Report:
    """What the proof of a detector checked.

    Args:
        frames: The names of the frames on which the file agreed with upstream.
        matched: How many boxes both found.
        unsettled: How many more only one of them found, because of a tie or of rounding.
        largest_error: Among the boxes that both found.
        guarded: The source lines whose answers the file checks on every run.
        warnings: What the proof could not show.
        noun: What was matched: "boxes", or an occupancy grid's "cells".
    """

    frames: list[str]
    matched: int
    unsettled: int
    largest_error: float
    guarded: list[str]
    warnings: list[str]
    noun: str = "boxes"


class _Upstream:
    """Makes the proof's examples, by running upstream's own code."""

    def __init__(
        self, detector: DetectorModule, inputs: Inputs, step: Callable[[str], object]
    ) -> None:
        self._detector, self._inputs, self._step = detector, inputs, step
        self._last: Example | None = None
        placeholders = [torch.empty(0) for _ in inputs.shapes]
        self.reference = FlatModel(detector.unpatched, placeholders)
        self.warnings: list[str] = []

    def run(self, name: str, frame: Tensors) -> Example:
        self._step(f"running upstream on {name}")
        if self._last is not None:
            frame = self._inputs.following(frame, self._last.expected)
        tensors = [torch.from_numpy(array.copy()) for array in frame]
        failure = f"upstream's detector fails on {name}"
        with running_upstream(failure, self._detector.project, self._detector.config):
            self._last = Example.run(self.reference, name, tensors)
        return self._last

    def run_made(self, frames: Mapping[str, Tensors]) -> Iterator[Example]:
        for name, frame in frames.items():
            try:
                yield self.run(name, frame)
            except Error:
                self.warnings.append(f"upstream's own code fails on {name}, so that was left out")


def _empty_example(inputs: Inputs, like: Example) -> list[Example]:
    """Upstream cannot run a frame with nothing in it, but its right result is known."""
    frame = inputs.emptied([tensor.numpy() for tensor in like.inputs])
    if frame is None:
        return []
    nothing = [output[:0] for output in like.expected]
    return [Example(_EMPTY, list(map(torch.from_numpy, frame)), nothing)]


def _with_most_results(detector: DetectorModule, examples: Iterable[Example]) -> Example | None:
    count = detector.outputs.count
    useful = (example for example in examples if count(example.expected))
    return max(useful, key=lambda example: count(example.expected), default=None)


def _refuse_dropped_inputs(graph: ir.Graph, names: Shapes, outputs: Shapes) -> None:
    """The trace may have kept an input's example as a constant. Reading its shape is no use."""
    pending = [value for value in graph.outputs if value.name in outputs]
    used = set(pending)
    while pending:
        node = pending.pop().producer()
        if node is not None and node.op_type not in ("Shape", "Size"):
            subgraphs = (
                attr.as_graph()
                for attr in node.attributes.values()
                if attr.type == ir.AttributeType.GRAPH
            )
            read = [*node.inputs, *(value for part in subgraphs for value in part.outputs)]
            pending += (new := set(filter(None, read)) - used)
            used |= new
    if dropped := sorted(set(names) - {value.name for value in used}):
        raise InputError(
            f"its results do not depend on {', '.join(map(repr, dropped))}: the network ignores "
            "that, or keeps what an earlier frame had"
        )


def _finish(
    info: DetectorInfo, inputs: Shapes, outputs: Shapes, notes: list[str], path: Path
) -> None:
    """Speed the file up, and give it its metadata and its shapes."""
    loaded = load(path)
    _refuse_dropped_inputs(loaded.model.graph, inputs, outputs)
    streamline(loaded)
    shapes = inputs | outputs
    model = loaded.to_proto()
    onnx.helper.set_model_props(model, {_detector_info.KEY: info.to_json()})
    model.doc_string = "\n".join([f"A detector of {info.project}.", *notes])
    for value in [
        item for item in (*model.graph.input, *model.graph.output) if item.name in shapes
    ]:
        element = value.type.tensor_type.elem_type
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shapes[value.name]))
    onnx.save(model, path, format="protobuf")


def _still_in(path: Path, guarded: list[str]) -> list[str]:
    """A guard on a size that the file fixes, such as an image's, has been folded away."""
    if not guarded:
        return []
    names = "\n".join(node.name for node in onnx.load(path).graph.node)
    return [line for line in guarded if line in names]


def _report(proof: Proof, guarded: list[str], warnings: list[str], noun: str) -> Report:
    outcomes = proof.outcomes.values()
    report = Report(
        list(proof.outcomes),
        sum(outcome.matched for outcome in outcomes),
        sum(outcome.unsettled for outcome in outcomes),
        max(outcome.largest_error for outcome in outcomes),
        guarded,
        [*warnings, *(f"the file refuses {name}: {why}" for name, why in proof.refusals.items())],
        noun,
    )
    if report.largest_error > _LARGE_ERROR or report.unsettled > report.matched / 2:
        report.warnings.append(
            f"the proof is weak, since rounding alone changes upstream's {noun} that much. "
            "Are the frames in the units that the detector was trained on?"
        )
    return report


def write_proved(
    detector: DetectorModule,
    inputs: Inputs,
    frames: Mapping[str, Tensors],
    path: Path,
    progress: Progress,
) -> Report:
    """Write the file, if it agrees with upstream's own code on these frames and on variations."""
    outputs = detector.outputs
    variations = inputs.variations(list(frames.values()))
    steps = 2 * (len(frames) + len(variations) + 1)
    upstream = _Upstream(detector, inputs, lambda name: progress(name, steps))
    model = FlatModel(detector, [torch.empty(0) for _ in inputs.shapes])
    with exporting.for_export(model):
        examples = [upstream.run(name, frame) for name, frame in frames.items()]
        made = upstream.run_made(variations)
        # The user's own if possible, so that the file takes the branches that their frames take.
        traced = _with_most_results(detector, examples)
        if traced is None:
            examples += made
            traced = _with_most_results(detector, examples)
        if traced is None:
            raise Error(
                f"upstream finds no {outputs.noun} in any frame, so nothing could be compared, and "
                f"{path} was not written. Export with a frame that has objects in it, in the units "
                "that the detector was trained on"
            )
        proof = Proof(
            upstream.reference,
            examples,
            traced,
            list(inputs.shapes),
            outputs.comparison,
            may_refuse={*variations, _EMPTY} - {traced.name},
            on_example=lambda example: progress(f"running the file on {example.name}", steps),
            later_examples=itertools.chain(made, _empty_example(inputs, traced)),
        )
        described = inputs.metadata(list(frames.values())) | outputs.metadata(traced.expected)
        info = DetectorInfo(detector.project.name, **described)
        output_shapes = outputs.shapes(traced.expected)
        finish = functools.partial(_finish, info, inputs.shapes, output_shapes, detector.notes)
        progress("exporting", steps)
        options = {"output_names": list(output_shapes)}
        dynamic_axes = [
            [axis for axis, size in enumerate(shape) if isinstance(size, str)]
            for shape in inputs.shapes.values()
        ]
        guarded = exporting.write_proved(model, proof, path, False, options, dynamic_axes, finish)
    return _report(proof, _still_in(path, list(map(str, guarded))), upstream.warnings, outputs.noun)
