"""Carrying a network's state from one frame to the next."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._frame import Frame

LONGEST_GAP = 2.0
"""In seconds. nuScenes' key frames are half a second apart, and now and then one is missing."""


class Memory:
    """It forgets at a new scene, after a gap in time, and at a frame that is no later.

    Args:
        state: For each input that holds state, the output that it is fed from.
    """

    def __init__(self, state: Mapping[str, str]) -> None:
        self._state = state
        self.forget()

    def forget(self) -> None:
        self._kept: dict[str, Array] = {}
        self._scene: str | None = None
        self._time = 0.0

    def recall(self, frame: Frame) -> dict[str, Array]:
        """The state inputs, if this frame follows the last. Otherwise none."""
        if not self._state:
            return {}
        if frame.time is None:
            raise InputError(
                f"{frame.path or 'the frame'}: the network remembers the frame before, so each "
                "frame needs its time"
            )
        follows = frame.scene == self._scene and 0 < frame.time - self._time <= LONGEST_GAP
        return self._kept if follows else {}

    def keep(self, frame: Frame, outputs: Mapping[str, Any]) -> dict[str, Any]:
        """Take the state from a frame's outputs, and return the others."""
        self._kept = {name: outputs[output] for name, output in self._state.items()}
        self._scene, self._time = frame.scene, frame.time or 0.0
        return {name: value for name, value in outputs.items() if name not in self._state.values()}
