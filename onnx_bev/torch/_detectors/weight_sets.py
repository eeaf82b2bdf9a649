"""Finding a network's weights among a checkpoint's tensors, by their names and sizes.

Trainers wrap the names in their own ways: `state_dict.model.head.weight` in Lightning's checkpoint,
`ema.module.head.weight` in an averaged one. Whatever stands before the network's own names is a
prefix, and the tensors under one prefix are a set.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev.frames._advice import NeedsArguments

_Tensors = Mapping[str, Tensor]

_FROM_SEVERAL_GPUS = "module."


def _best_prefixes(saved: _Tensors, wanted: _Tensors) -> list[str]:
    """Those under which most of the wanted names are, and of those, most with the right size."""
    named: Counter[str] = Counter()
    sized: Counter[str] = Counter()
    for key, tensor in saved.items():
        starts = [0, *(place + 1 for place, letter in enumerate(key) if letter == ".")]
        for prefix, name in ((key[:start], key[start:]) for start in starts):
            if name in wanted:
                named[prefix] += 1
                # A sparse layer's axes may come in another order.
                sized[prefix] += tensor.numel() == wanted[name].numel()
    fits = {prefix: (named[prefix], sized[prefix]) for prefix in named}
    return [prefix for prefix, fit in fits.items() if fit == max(fits.values())] or [""]


def _under(prefix: str, saved: _Tensors) -> dict[str, Tensor]:
    return {key[len(prefix) :]: tensor for key, tensor in saved.items() if key.startswith(prefix)}


def _are_equal(first: _Tensors, second: _Tensors, names: _Tensors) -> bool:
    """Also if both lack a weight, since they are then refused for that."""
    shared = [name for name in names if name in first and name in second]
    return all(torch.equal(first[name], second[name]) for name in shared)


def _label(prefix: str) -> str:
    return prefix.removesuffix(".")


def choose_set(
    saved: _Tensors, wanted: _Tensors, path: Path, choice: str | None, usual_key: str
) -> tuple[dict[str, Tensor], list[str]]:
    """The set of weights that is meant, by the network's own names, and notes for the user.

    Args:
        saved: All the checkpoint's tensors.
        wanted: The network's.
        path: The checkpoint, for messages.
        choice: The set that the user has named, if any.
        usual_key: Where the project's own test script looks, which decides if the user has not.
    """
    sets = {prefix: _under(prefix, saved) for prefix in _best_prefixes(saved, wanted)}
    listed = ", ".join(repr(_label(prefix)) for prefix in sets)
    if choice is not None:
        chosen = [prefix for prefix in sets if _label(prefix) == choice]
        if not chosen:
            raise InputError(f"{path} has no set of weights {choice!r}. It has {listed}")
        return sets[chosen[0]], []

    first, *others = sets.values()
    if all(_are_equal(first, other, wanted) for other in others):
        return first, []
    for prefix, weights in sets.items():
        if prefix.removesuffix(_FROM_SEVERAL_GPUS) == f"{usual_key}.":
            note = (
                f"of the checkpoint's sets of weights, {listed}, upstream tests {_label(prefix)!r}"
            )
            return weights, [f"{note}, so that one is taken"]
    raise NeedsArguments(
        f"{path} holds several sets of weights that fit the network: {listed}",
        "Choose one, as with",
        {"weights": _label(next(iter(sets)))},
    )
