"""The inputs and outputs of a camera network that remembers the frame before.

Its state is inputs and outputs of the file. Each frame's state inputs are the state outputs of the
frame before, or zeros at the start of a scene.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev.frames._cameras.motion import CAN_BUS_SIZE, can_bus_input, with_pose
from onnx_bev.frames._examples import named
from onnx_bev.frames._frame import Frame
from onnx_bev.torch._detectors.cameras.inputs import Cameras
from onnx_bev.torch._detectors.interface import Examples, Inputs, Outputs, Shapes, Tensors
from onnx_bev.torch._proof.comparison import Comparison, Outcome, PerturbedRuns, network_tolerance
from onnx_bev.torch._proof.elements import ElementsInPlace

State = Mapping[str, Array]
"""Each part's zeros, by name. The file takes it as `last_NAME`, and gives it as `next_NAME`."""

_STEP = np.array([3.1, -1.3, 0.02])
_TURN_IN_DEGREES = 4.3
_STATE_ALLOWANCE = 1e-3


def _driven_on(can_bus: Array, steps: int) -> Array:
    """The vehicle has moved and turned, and its speeds are others."""
    position, heading = can_bus[:3] + steps * _STEP, can_bus[-1] + steps * _TURN_IN_DEGREES
    return with_pose(can_bus + 0.1 * steps, position, np.cos(np.radians(heading) / 2), heading)


class CamerasWithMemory(Inputs):
    """The cameras' inputs, then the vehicle's motion as `can_bus`, and then the state."""

    def __init__(self, cameras: Cameras, state: State) -> None:
        self._cameras, self._state = cameras, state

    @property
    def shapes(self) -> Shapes:
        state = {f"last_{name}": zeros.shape for name, zeros in self._state.items()}
        return {**self._cameras.shapes, "can_bus": (CAN_BUS_SIZE,), **state}

    def read(self, frames: Sequence[Frame], columns: int | None, fields: str | None) -> Examples:
        examples = self._cameras.read(frames, columns, fields)
        for title, frame in named(frames).items():
            examples.tensors[title] += [can_bus_input(frame), *self._state.values()]
        return examples

    def variations(self, examples: Sequence[Tensors]) -> dict[str, Tensors]:
        """They go on from the user's last frame, so the proof is a sequence."""
        count = len(self._cameras.shapes)
        varied = self._cameras.variations([example[:count] for example in examples])
        can_bus = examples[-1][count]
        return {
            name: [*tensors, _driven_on(can_bus, steps), *self._state.values()]
            for steps, (name, tensors) in enumerate(varied.items(), 1)
        }

    def following(self, frame: Tensors, last_results: Tensors) -> Tensors:
        return [*frame[: -len(self._state)], *last_results[-len(self._state) :]]

    def metadata(self, examples: Sequence[Tensors]) -> dict[str, Any]:
        rig = dataclasses.replace(self._cameras.rig, takes_can_bus=True)
        return {"rig": rig, "state": {f"last_{name}": f"next_{name}" for name in self._state}}


@dataclasses.dataclass
class _ThenTheState:
    """Compares the results in their own way, and the state element by element."""

    of_results: Comparison
    count: int

    def __post_init__(self) -> None:
        self.tolerance = self.of_results.tolerance

    def compare(
        self, results: Mapping[str, Array], expected: Sequence[Array], perturbed: PerturbedRuns
    ) -> Outcome:
        items, split = list(results.items()), len(expected) - self.count
        in_place = ElementsInPlace(network_tolerance(atol=_STATE_ALLOWANCE))
        of_state = in_place.compare(dict(items[split:]), expected[split:], tuple)
        if of_state.problem:
            return Outcome(problem=of_state.problem)
        return self.of_results.compare(
            dict(items[:split]),
            expected[:split],
            lambda: (run and run[:split] for run in perturbed()),
        )


class WithMemory(Outputs):
    """Other outputs, and then the state."""

    def __init__(self, outputs: Outputs, state: State) -> None:
        self._outputs, self._state = outputs, state
        self.noun = outputs.noun
        self.comparison = _ThenTheState(outputs.comparison, len(state))

    def shapes(self, results: Tensors) -> Shapes:
        state = {f"next_{name}": zeros.shape for name, zeros in self._state.items()}
        return {**self._outputs.shapes(results), **state}

    def count(self, results: Tensors) -> int:
        return self._outputs.count(results)

    def metadata(self, results: Tensors) -> dict[str, Any]:
        return self._outputs.metadata(results)
