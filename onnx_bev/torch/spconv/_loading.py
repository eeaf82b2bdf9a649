"""Telling the layout of a checkpoint while `load_state_dict` goes from layer to layer.

PyTorch shows a layer only its own weight, which may fit several layouts. So such a layer takes a
guess, and the guess is corrected when a later layer's weight tells more.
"""

from __future__ import annotations

import dataclasses
import threading
import weakref
from typing import Any

from torch import Tensor

from onnx_bev.torch.spconv._layouts import (
    Layer,
    Layout,
    ambiguity,
    choose_layout,
    fitting_layouts,
    from_layout,
)

_THREAD = threading.local()


@dataclasses.dataclass
class _Guess:
    key: str
    layer: weakref.ref[Any]
    fits: frozenset[Layout]
    layout: Layout


class _Load:
    """What one call of `load_state_dict` has shown. It outlives the call, so it holds no tensor."""

    def __init__(self, errors: list[str]) -> None:
        self.errors = errors
        self._file: set[frozenset[Layout]] = set()
        self._guesses: list[_Guess] = []

    def convert(self, key: str, weight: Tensor, layer: Layer) -> Tensor:
        fits = fitting_layouts(weight, layer)
        if not fits:
            return weight  # for PyTorch to refuse
        if fits not in self._file:
            self._file.add(fits)
            for guess in self._guesses:
                self._correct(guess)

        layout = self._choose(key, layer, fits)
        if len(fits) > 1:
            self._guesses.append(_Guess(key, weakref.ref(layer), fits, layout))
        return from_layout(weight, layer, layout)

    def _choose(self, key: str, layer: Layer, fits: frozenset[Layout]) -> Layout:
        """The best layout so far. An error stands against the weight while that is only a guess."""
        error = ambiguity(key)
        if error in self.errors:
            self.errors.remove(error)
        layout = choose_layout(layer, fits, self._file)
        if layout is None:
            self.errors.append(error)
        return layout or Layout.SPCONV_1

    def _correct(self, guess: _Guess) -> None:
        layer = guess.layer()
        if layer is None or layer.conv1x1:  # a 1x1 weight is the same in every layout
            return
        layout = self._choose(guess.key, layer, guess.fits)
        if layout is not guess.layout:
            as_saved = layer.weight.data.movedim(0, guess.layout.value)
            layer.weight.data = from_layout(as_saved, layer, layout).contiguous()
            guess.layout = layout


def loaded_weight(key: str, weight: Tensor, layer: Layer, errors: list[str]) -> Tensor:
    """The weight that a layer should load, in today's layout.

    `errors` is PyTorch's list, which it raises at the end. Each call of `load_state_dict` makes one
    and hands it to every layer, so it also tells one call from the next.
    """
    load = getattr(_THREAD, "load", None)
    if load is None or load.errors is not errors:
        load = _THREAD.load = _Load(errors)
    return load.convert(key, weight, layer)
