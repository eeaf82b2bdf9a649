"""Finding the key of a config that is to blame, whichever project the config is for."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from onnx_bev._errors import InputError

_MOST_LISTED = 4
_NUMBER_AS_TEXT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FOR_TRAINING = re.compile("train_|optim|param_scheduler|data_augmentor|loss_", re.IGNORECASE)


class Setting(NamedTuple):
    path: str
    """Such as `MODEL.VFE.NAME`, or `test_pipeline[0].type`."""
    key: str
    """The last part of that."""
    value: Any

    def __str__(self) -> str:
        return f"{self.path} is {self.value!r:.80}"


def _holds_settings(value: Any) -> bool:
    is_listed = isinstance(value, list | tuple) and any(map(_holds_settings, value))
    return is_listed or isinstance(value, Mapping)


def _settings(value: Any, path: str = "", key: str = "") -> Iterator[Setting]:
    """Every value that a test run may read. A list of plain values counts as one."""
    if not _holds_settings(value):
        yield Setting(path, key, value)
    elif isinstance(value, Mapping):
        for name, part in value.items():
            if not _FOR_TRAINING.match(str(name)):
                yield from _settings(part, f"{path}.{name}" if path else str(name), str(name))
    else:
        for number, part in enumerate(value):
            yield from _settings(part, f"{path}[{number}]", key)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)


def _all(is_right: Callable[[Any], bool], value: Any) -> bool:
    """For one value, or for lists of them, as with a threshold for each class."""
    if isinstance(value, list | tuple):
        return all(_all(is_right, part) for part in value)
    return is_right(value)


def _are_sizes(value: Any) -> bool:
    """Heads have only the first two."""
    return _all(lambda size: _is_number(size) and size > 0, value)


def _is_range(value: Any) -> bool:
    if not isinstance(value, list | tuple) or len(value) not in (4, 6):
        return False
    half = len(value) // 2
    ends = zip(value[:half], value[half:], strict=True)
    return all(map(_is_number, value)) and all(least < greatest for least, greatest in ends)


def _are_counts(value: Any) -> bool:
    """-1 stands for no limit."""
    return _all(lambda count: isinstance(count, int) and count >= -1, value)


_RULES: list[tuple[str, Callable[[Any], bool], str]] = [
    ("voxel_size", _are_sizes, "sizes above 0"),
    ("point_cloud_range", _is_range, "the least x, y and z, and then greater ones"),
    (
        "max_points_per_voxel|max_number_of_voxels.test|max_num_points|max_voxels"
        "|nms_pre|nms_pre_maxsize|nms_post_maxsize|load_dim",
        _are_counts,
        "a whole number",
    ),
    ("(score|nms)_thr(esh|eshold)?", lambda value: _all(_is_number, value), "a number"),
]
"""Keys that mean the same in every project, and whose values fail far from where they are read."""


def _looks_like_a_number(value: Any) -> bool:
    return isinstance(value, str) and bool(_NUMBER_AS_TEXT.fullmatch(value))


def check_values(config: Mapping[str, Any]) -> None:
    for setting in _settings(config):
        for ending, is_right, expected in _RULES:
            has_the_key = re.search(rf"(^|\.)({ending})$", setting.path, re.IGNORECASE)
            if has_the_key and setting.value is not None and not is_right(setting.value):
                hint = ""
                if _looks_like_a_number(setting.value):
                    hint = ". It is text: write it without quotes, and in YAML 1e-1 as 0.1"
                raise InputError(f"the config's {setting}, expected {expected}{hint}")


def suspects(config: Mapping[str, Any], message: str, statements: Sequence[str]) -> str:
    """A sentence on the settings that a failure points to, or "" if there are none.

    Args:
        config: The whole config.
        message: The exception's, which may quote a name that the config gives, such as a layer's.
        statements: The source of those that were running, innermost first.
    """
    settings = [item for item in _settings(config) if item.path != item.key or item.key.isupper()]
    words = set(re.findall(r"[\w.]+", message))
    quoted = [item for item in settings if item.key.lower() in ("name", "type")]
    found = [item for item in quoted if isinstance(item.value, str) and item.value in words]
    for statement in statements:
        words = set(re.findall(r"\w+", statement))
        found = found or [item for item in settings if item.key in words and item not in quoted]
    if not found or len(found) > _MOST_LISTED:  # too many to be a clue
        return ""
    return f"In the config, {', and '.join(map(str, found))}"
