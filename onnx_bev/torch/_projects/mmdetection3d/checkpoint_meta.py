"""What an MMDetection3D checkpoint says beside its weights: its release, and its classes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from onnx_bev._errors import InputError
from onnx_bev.torch._projects.mmdetection3d.configs import data_sets_of, test_set, type_name

_HAS_NEW_BOXES = "checkpoint_has_new_boxes"
"""A config's key for a checkpoint that was converted, or trained on a preview of release 1.0."""


def release(meta: Mapping[str, Any]) -> str:
    """The training scripts of 0.x save it by itself, or among the machine's particulars."""
    described = re.search(r"MMDetection3D: (\S+)", str(meta.get("env_info")))
    return str(meta.get("mmdet3d_version") or (described[1] if described else ""))


def refuse_old_boxes(meta: Mapping[str, Any], path: Path, config: Any) -> None:
    """Weights of 0.x often keep their names and shapes, so they would load and pass the proof."""
    if release(meta).startswith("0.") and not config.get(_HAS_NEW_BOXES):
        raise InputError(
            f"{path} was saved by MMDetection3D {release(meta)!r}. Release 1.0 swapped a box's "
            "length and width and turned its yaw round, so this config would give wrong boxes. "
            "Use a checkpoint that was trained with 1.0 or later. If you know that this one has "
            f"the boxes of 1.0, add the line `{_HAS_NEW_BOXES} = True` to the config"
        )


def _count_classes(network: nn.Module) -> int | None:
    """CenterPoint's head has a count for each task. A second stage may count all classes as one."""
    heads = (module for name, module in network.named_modules() if "head" in name)
    counts = (getattr(head, "num_classes", None) for head in heads)
    return max((sum(n) if isinstance(n, list) else n for n in counts if n), default=None)


def _as_names(classes: Any) -> tuple[str, ...]:
    if isinstance(classes, str):  # as from `("Car")`, with its comma forgotten
        return (classes,)
    return tuple(map(str, classes)) if isinstance(classes, list | tuple) else ()


def _in_checkpoint(meta: Mapping[str, Any]) -> tuple[str, ...]:
    about = meta.get("dataset_meta")
    about = about if isinstance(about, Mapping) else {}
    return _as_names(about.get("classes") or about.get("CLASSES") or meta.get("CLASSES"))


def _in_config(config: Any) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each place that names the classes, with those names."""
    yield "class_names", _as_names(config.get("class_names"))
    for key in ("train_dataloader", "test_dataloader"):
        for data in data_sets_of(config.get(key) or {}):
            about = data.get("metainfo") or {}
            yield f"the metainfo of {key}", _as_names(about.get("classes"))


def _of_the_data_set(config: Any) -> tuple[str, ...]:
    from mmdet3d.registry import DATASETS

    return _as_names(DATASETS.get(type_name(test_set(config))).METAINFO["classes"])


def class_names(
    meta: Mapping[str, Any], path: Path, config: Any, network: nn.Module
) -> tuple[str, ...]:
    """The checkpoint's names, as in upstream's `init_model`, or else the config's."""
    if trained := _in_checkpoint(meta):
        named = {str(path): trained}
    else:
        named = {place: names for place, names in _in_config(config) if names}
        named = named or {"the data set's class": _of_the_data_set(config)}
    count = _count_classes(network)
    fitting = {names for names in named.values() if count in (None, len(names))}
    if len(fitting) == 1:
        return fitting.pop()

    places = {names: place for place, names in named.items()}  # each list of names once
    listed = "; ".join(f"{place} has {list(names)}" for names, place in places.items())
    if not fitting:
        remedy = "Use the config that it was trained with" if trained else "Set class_names to fit"
        raise InputError(f"the network's head has {count} classes, but {listed}. {remedy}")
    raise InputError(
        f"{path} does not name its classes, and the config disagrees with itself: {listed}. "
        "Give them all the order that the network was trained with"
    )
