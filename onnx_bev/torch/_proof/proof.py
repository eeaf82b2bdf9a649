"""What a file must do: agree with PyTorch on every example."""

from __future__ import annotations

import contextlib
import errno
import functools
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from onnx_bev._comparing import compare
from onnx_bev._errors import CheckFailed, InputError
from onnx_bev._opdef import Array
from onnx_bev.torch._export import node_lines, traced_builtins
from onnx_bev.torch._export.guards.recording import CannotGuard
from onnx_bev.torch._export.node_lines import NodeLines
from onnx_bev.torch._export.quiet import quietly
from onnx_bev.torch._export.source_lines import Line, call_model, users_lines
from onnx_bev.torch._proof import edges, perturbing
from onnx_bev.torch._proof.comparison import Comparison, Outcome
from onnx_bev.torch._proof.flat_model import FlatModel, dropped_results, fresh, tensors_of
from onnx_bev.torch._proof.non_tensors import as_array

_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS)


class Failure(Exception):
    """Why one exporter's file will not do."""


@contextlib.contextmanager
def failing(what: str, lines: NodeLines, guess: str = "") -> Iterator[None]:
    """Turn any exception into a Failure, with the source line to blame or else with a guess."""
    try:
        yield
    except Exception as error:  # neither the exporters nor onnxruntime have one base class
        root: BaseException = error
        while root.__cause__ is not None:
            root = root.__cause__
        if isinstance(root, OSError) and root.errno in _CANNOT_WRITE:  # no fault of the model's
            raise root from None
        first_paragraph = str(root).strip().partition("\n\n")[0]
        reason = textwrap.shorten(first_paragraph, 500)
        if isinstance(root, CheckFailed | CannotGuard):  # these name their line
            raise Failure(f"{what}: {reason}") from error
        if not isinstance(root, InputError):  # which says what the cause is
            reason = f"{type(root).__name__}: {reason} {guess}".strip()
        if line := _line_to_blame(error, root, lines):
            reason += f"\n  It comes from {line.file}, line {line.number}: `{line.statement:.200}`"
        raise Failure(f"{what}: {reason}") from error


def _line_to_blame(error: BaseException, root: BaseException, lines: NodeLines) -> Line | None:
    raised_in = next((line for _, line in users_lines(root)), None)
    return (
        node_lines.named_in(f"{error} {root}", lines)
        or node_lines.being_translated(root)
        or raised_in
    )


@dataclass
class Example:
    """Inputs, and what PyTorch makes of them."""

    name: str
    inputs: Sequence[Tensor]
    expected: list[Array]
    dropped: list[str] = field(default_factory=list)
    """The parts of the result that are no tensors."""
    size_readers: list[traced_builtins.Namespace] = field(default_factory=list)
    """The modules that read a size on the way."""
    edge_count: int = 0
    """How many tensors the model marked with `before_rounding`."""

    @classmethod
    def run(cls, model: FlatModel, name: str, inputs: Sequence[Tensor]) -> Example:
        copies = fresh(inputs)
        with traced_builtins.SizeReaders() as readers, edges.collecting() as marked:
            result = call_model(model.whole_result, copies)
        expected = list(map(as_array, tensors_of(result)))
        size_readers = list(readers.namespaces.values())
        return cls(name, inputs, expected, dropped_results(result), size_readers, len(marked))


@dataclass
class Proof:
    reference: FlatModel
    """What gave the examples' results. It runs again to show what rounding does to them."""
    examples: list[Example]
    traced: Example
    """The one that the exporter runs."""
    input_names: Sequence[str]
    comparison: Comparison
    may_refuse: Collection[str] = ()
    """The names of the examples on which a guard may stop the run."""
    on_example: Callable[[Example], object] = lambda example: None
    """Called before each is tried on a file."""
    later_examples: Iterable[Example] = ()
    """Made only once a file has passed the others, so that a bad file fails early."""

    outcomes: dict[str, Outcome] = field(default_factory=dict, init=False)
    """How the last file did on each example that it ran, by name."""
    refusals: dict[str, str] = field(default_factory=dict, init=False)
    """What its guards said on the others."""

    def verify(self, path: Path, lines: NodeLines) -> None:
        """Raise a Failure unless the file agrees. `lines` are those that made its nodes."""
        with failing("its file does not open", lines):
            session = _open(path)
        self.outcomes, self.refusals = {}, {}
        for example in self._in_order():
            self.on_example(example)
            if (results := self._run(session, example, lines)) is not None:
                self.outcomes[example.name] = self._compare(example, results)

    def _in_order(self) -> Iterator[Example]:
        """The traced example goes first, since a failure on it has other causes."""
        yield from sorted(self.examples, key=lambda example: example is not self.traced)
        for example in self.later_examples:
            self.examples.append(example)
            yield example

    def _run(self, session: Any, example: Example, lines: NodeLines) -> dict[str, Array] | None:
        given = dict(zip(self.input_names, example.inputs, strict=True))
        with failing(f"on {example.name} its file fails", lines, self._likely_cause(example)):
            feed = {item.name: as_array(given[item.name]) for item in session.get_inputs()}
            try:
                results = session.run(None, feed)
            except CheckFailed as refusal:
                if example.name not in self.may_refuse:
                    raise
                self.refusals[example.name] = str(refusal)
                return None
        return dict(zip((item.name for item in session.get_outputs()), results, strict=True))

    def _compare(self, example: Example, outputs: Mapping[str, Array]) -> Outcome:
        count = len(outputs) - self.traced.edge_count
        if count != len(example.expected):
            counts = f"{count} outputs, and PyTorch {len(example.expected)}"
            raise Failure(f"on {example.name} its file has {counts}. {self._likely_cause(example)}")
        results, on_edges = dict(list(outputs.items())[:count]), list(outputs.values())[count:]
        expected = example.expected
        if example.edge_count and self.comparison.compare(results, expected, tuple).problem:
            expected = self._from_the_files_edges(example, on_edges)
        run_once = functools.cache(functools.partial(self._perturbed, example, on_edges))
        outcome = self.comparison.compare(
            results, expected, lambda: (run_once(*how) for how in perturbing.RUNS)
        )
        if outcome.problem:
            cause = self._is_random(example) or outcome.cause or self._likely_cause(example)
            raise Failure(f"on {example.name}, {outcome.problem}. {cause}")
        return outcome

    def _in_pytorch(self, example: Example) -> list[Array]:
        with quietly():
            return list(map(as_array, self.reference(*fresh(example.inputs))))

    def _from_the_files_edges(self, example: Example, on_edges: Sequence[Array]) -> list[Array]:
        try:
            with edges.going_on_with(on_edges, check=True):
                return self._in_pytorch(example)
        except edges.TooFarApart as problem:
            raise Failure(f"on {example.name}, {problem}. {self._likely_cause(example)}") from None

    def _perturbed(
        self, example: Example, on_edges: Sequence[Array], share: float, seed: int
    ) -> list[Array] | None:
        """None if that led the model astray, say to an index out of range."""
        with (
            contextlib.suppress(Exception),
            edges.going_on_with(on_edges, check=False),
            perturbing.Perturbing(share, seed),
        ):
            results = self._in_pytorch(example)
            return results if len(results) == len(example.expected) else None
        return None

    def _is_random(self, example: Example) -> str:
        pairs = zip(self._in_pytorch(example), example.expected, strict=False)
        if all(compare(again, first, self.comparison.tolerance).agrees for again, first in pairs):
            return ""
        return "The model itself gives another result each time: it is random, or has state."

    def _likely_cause(self, example: Example) -> str:
        if example is self.traced:
            return "This is the example that was exported, so the exporter got an operation wrong."
        return f"Likely cause: the exporter kept a size or a value of {self.traced.name}."


def _open(path: Path) -> Any:
    import onnxruntime

    from onnx_bev._runtime.session import InferenceSession

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False  # it would hold its memory while PyTorch runs again
    return InferenceSession(path, options)
