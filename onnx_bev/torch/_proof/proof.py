"""What a file must do: agree with PyTorch on every example."""

from __future__ import annotations

import contextlib
import errno
import functools
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from torch import Tensor

from onnx_bev._comparing import Tolerance, Verdict, compare
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.torch._export import traced_builtins
from onnx_bev.torch._export.guards import CannotGuard
from onnx_bev.torch._export.source_lines import call_model
from onnx_bev.torch._proof import elements, perturbing, rows
from onnx_bev.torch._proof import flat_model as flat
from onnx_bev.torch._proof.non_tensors import as_array

_SLACK = 5
"""A whole network gathers more rounding than one operator, for which the tolerances are made."""
_FEW = 1e-4
"""A baked-in value or a wrong operation spoils a larger share of an output than this."""
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS)


class Failure(Exception):
    """Why one exporter's file will not do."""


@contextlib.contextmanager
def failing(what: str, cause: str = "") -> Iterator[None]:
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
        if isinstance(root, InputError | CannotGuard):  # these say what the cause is
            raise Failure(f"{what}: {reason}") from error
        raise Failure(f"{what}: {type(root).__name__}: {reason} {cause}".strip()) from error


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

    @classmethod
    def run(cls, model: flat.FlatModel, name: str, inputs: Sequence[Tensor]) -> Example:
        copies = flat.fresh(inputs)
        with traced_builtins.SizeReaders() as readers:
            result = call_model(model.whole_result, copies)
        expected = list(map(as_array, flat.tensors_of(result)))
        return cls(
            name, inputs, expected, flat.dropped_results(result), [*readers.namespaces.values()]
        )


@dataclass
class Proof:
    model: flat.FlatModel
    examples: list[Example]
    traced: Example
    """The one that the exporter runs."""
    input_names: Sequence[str]
    rtol: float | None = None
    atol: float | None = None
    unordered: bool = False
    least_allowance: float = elements.LEAST_ALLOWANCE
    """With `unordered`, the error that needs no explaining."""
    on_example: Callable[[Example], object] = lambda example: None
    """Called before each is tried on a file."""

    def __post_init__(self) -> None:
        self._tolerance = Tolerance(self.rtol, self.atol, _SLACK)
        self.matchings: list[rows.Matching] = []
        """With `unordered`, how the last file did on each example."""
        if not self.traced.expected:
            only = f", only {', '.join(self.traced.dropped)}" if self.traced.dropped else ""
            raise InputError(f"export: the model returns no tensor{only}")
        for example in self.examples if self.unordered else ():
            if problem := rows.misfit(example.expected):
                raise InputError(f"export: 'unordered' needs outputs with rows, but {problem}")

    def verify(self, path: Path) -> None:
        """Raise a Failure unless the file agrees."""
        import onnxruntime

        from onnx_bev._runtime.session import InferenceSession

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.enable_cpu_mem_arena = False  # it would hold its memory while PyTorch runs again
        with failing("its file does not open"):
            session = InferenceSession(path, options)
        self.matchings = []
        # The traced example goes first, since a failure on it has other causes.
        for example in sorted(self.examples, key=lambda example: example is not self.traced):
            self.on_example(example)
            given = dict(zip(self.input_names, example.inputs, strict=True))
            with failing(f"on {example.name} its file fails", self._likely_cause(example)):
                feed = {item.name: as_array(given[item.name]) for item in session.get_inputs()}
                results = session.run(None, feed)
            if len(results) != len(example.expected):
                counts = f"{len(results)} outputs, and PyTorch {len(example.expected)}"
                raise Failure(
                    f"on {example.name} its file has {counts}. {self._likely_cause(example)}"
                )
            if self.unordered:
                self._compare_rows(example, results)
            else:
                self._compare(example, [item.name for item in session.get_outputs()], results)

    def _in_pytorch(self, example: Example) -> list[Array]:
        return list(map(as_array, self.model(*flat.fresh(example.inputs))))

    def _shaken(self, example: Example, share: float, seed: int) -> list[Array] | None:
        """None if shaking led the model astray, say to an index out of range."""
        with contextlib.suppress(Exception), perturbing.Shaking(share, seed):
            results = self.model(*flat.fresh(example.inputs))
            return list(map(as_array, results)) if len(results) == len(example.expected) else None
        return None

    def _compare_rows(self, example: Example, results: Sequence[Array]) -> None:
        shaken = (self._shaken(example, *shake) for shake in perturbing.SHAKES)
        found = rows.match_rows(
            results, example.expected, self._tolerance, self.least_allowance, shaken
        )
        if found.is_too_tied:
            advice = "Are the weights trained, and are the inputs in the units that they expect?"
            raise Failure(f"on {example.name} {found.problem}. {advice}")
        if found.problem:
            cause = self._is_random(example) or self._likely_cause(example)
            raise Failure(f"on {example.name} its outputs differ: {found.problem}. {cause}")
        self.matchings.append(found)

    def _compare(self, example: Example, names: Sequence[str], results: Sequence[Array]) -> None:
        shaken_once = functools.cache(functools.partial(self._shaken, example))

        def shaken(slot: int) -> Iterator[Array | None]:
            for shake in perturbing.SHAKES:
                outputs = shaken_once(*shake)
                yield None if outputs is None else outputs[slot]

        for slot, (name, result) in enumerate(zip(names, results, strict=True)):
            expected = example.expected[slot]
            verdict = elements.judge(result, expected, self._tolerance, shaken(slot))
            if verdict.agrees:
                continue
            cause = self._is_random(example) or self._cause_in_the_values(result, expected, verdict)
            raise Failure(
                f"on {example.name}, output {name!r} differs: {verdict.text}. "
                f"{cause or self._likely_cause(example)}"
            )

    def _is_random(self, example: Example) -> str:
        pairs = zip(self._in_pytorch(example), example.expected, strict=False)
        if all(compare(again, first, self._tolerance).agrees for again, first in pairs):
            return ""
        return "The model itself gives another result each time: it is random, or has state."

    def _cause_in_the_values(self, result: Array, expected: Array, verdict: Verdict) -> str:
        if np.isfinite(expected).all() and not np.isfinite(result).all():
            return "Likely cause: an epsilon was optimised away, or a division met a zero."
        in_order = elements.judge(
            np.sort(result, None), np.sort(expected, None), self._tolerance, ()
        )
        if in_order.agrees or verdict.share_wrong < _FEW:
            return (
                "Likely cause: rounding decided a near tie in a sort, an argmax or a floor. If the "
                "rows' order does not matter, pass unordered=True; or else try another example."
            )
        return ""

    def _likely_cause(self, example: Example) -> str:
        if example is self.traced:
            return "This is the example that was exported, so the exporter got an operation wrong."
        return f"Likely cause: the exporter kept a size or a value of {self.traced.name}."
