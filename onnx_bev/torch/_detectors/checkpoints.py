"""Reading a checkpoint as it is really saved, without running anything that it names."""

from __future__ import annotations

import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from onnx_bev._errors import InputError
from onnx_bev._opdef.shapes import show
from onnx_bev._private_names import private
from onnx_bev.torch._detectors.weight_sets import choose_set
from onnx_bev.torch.spconv._layouts import in_todays_layout
from onnx_bev.torch.spconv.conv import SparseConvolution

_DEEPEST_NESTING = 4
_COUNTERS = ("global_step", "num_batches_tracked")
_PICKLES_IN_THE_OLD_FORMAT = 4
_MOST_LISTED = 5
_BYTES_AT_A_TIME = 2**20
_BYTES_SHOWN = 32
"""Enough to tell a web page, or a Git LFS pointer, that was saved in a checkpoint's place."""


class _Inert:
    """Stands for any class or function that a checkpoint names, such as NumPy's `scalar`."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _InertDict:
    """Stands for a kind of dict. PyTorch's reader puts items only into the plain kinds."""

    def __new__(cls, *args: Any) -> Any:
        return OrderedDict()


class Weights(dict[str, Tensor]):
    """A checkpoint's tensors, each by all the keys that lead to it: `state_dict.head.weight`."""

    meta: Mapping[str, Any]
    """What the checkpoint holds under that key, such as its classes."""

    def __missing__(self, name: str) -> Tensor:
        """`head.weight` will do, if only one tensor's keys end so."""
        found = [tensor for key, tensor in self.items() if key.endswith(f".{name}")]
        if len(found) != 1:
            raise KeyError(name)
        return found[0]


def _verify_checksums(path: Path) -> None:
    """PyTorch writes one for each tensor, or else 0, and never looks at them again."""
    with zipfile.ZipFile(path) as archive:
        for member in (member for member in archive.infolist() if member.CRC):
            with archive.open(member) as stream:
                while stream.read(_BYTES_AT_A_TIME):  # the last read raises if it does not fit
                    pass


def _names_in(path: Path) -> set[str]:
    if zipfile.is_zipfile(path):
        return set(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    feature = "Reading a checkpoint of the old format"
    names_in_next_pickle = private("torch._weights_only_unpickler:get_globals_in_pkl", feature)
    with path.open("rb") as file:
        return set().union(*(names_in_next_pickle(file) for _ in range(_PICKLES_IN_THE_OLD_FORMAT)))


def _read(path: Path) -> Any:
    """The reader tries its own safe names first, so tensors are still built as tensors."""
    try:
        if zipfile.is_zipfile(path):
            _verify_checksums(path)
        stand_ins = [
            (_InertDict if "dict" in name.lower() else _Inert, name) for name in _names_in(path)
        ]
        with torch.serialization.safe_globals(list(stand_ins)):
            return torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is damaged: {error}. Download or copy it again") from None
    except Exception as error:  # a damaged pickle can fail in any way
        # PyTorch's message starts with the advice to turn `weights_only` off.
        cause = str(error.__context__ or error).partition("\n")[0][:200]
        with path.open("rb") as file:
            start = file.read(_BYTES_SHOWN)
        raise InputError(
            f"cannot read {path} safely as a PyTorch checkpoint: {cause}. Is the download whole? "
            f"It has {path.stat().st_size} bytes, and starts with {start!r}"
        ) from None


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot read {path} as a safetensors file: {error}") from None


def _tensors(content: Any, keys: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    """A pickle can hold one dict in many places, even inside itself. It is read once."""
    if isinstance(content, Tensor):
        # `torch.compile` wraps a module under this name, which may be any part of the network.
        yield ".".join(keys).replace("_orig_mod.", ""), content
    elif isinstance(content, Mapping) and id(content) not in seen and len(keys) < _DEEPEST_NESTING:
        seen.add(id(content))
        for key, part in content.items():
            yield from _tensors(part, (*keys, str(key)), seen)


def read_weights(path: Path) -> Weights:
    content = _read_safetensors(path) if path.suffix.lower() == ".safetensors" else _read(path)
    found = Weights(_tensors(content, (), set()))
    if not found or not isinstance(content, Mapping):
        raise InputError(
            f"{path} holds no state dict. If it holds a whole module, which cannot be read without "
            "running its code, save that module's `state_dict()` instead"
        )
    meta = content.get("meta")
    found.meta = meta if isinstance(meta, Mapping) else {}
    return found


def _some(items: list[str]) -> str:
    more = f", and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more


def _is_trained(name: str, weights: Mapping[str, Tensor]) -> bool:
    """False for counters and indices, for a loss's constants, and for what a FLOP counter adds."""
    is_bookkeeping = name.endswith((*_COUNTERS, "total_ops", "total_params"))
    is_of_a_loss = any("loss" in part for part in name.split(".")[:-1])
    return weights[name].is_floating_point() and not is_bookkeeping and not is_of_a_loss


def load_weights(
    network: nn.Module,
    saved: Mapping[str, Tensor],
    path: Path,
    choice: str | None = None,
    usual_key: str = "",
) -> list[str]:
    """Copy every weight in, which upstream's loaders do not ensure. Returns notes for the user.

    A weight that is left over inside one of the network's parts is an error, since that part is
    then not the one that was trained. A whole part may be left over, such as a head for training.
    See `choose_set` for the last two arguments.
    """
    everything = network.state_dict()
    wanted = {name: value for name, value in everything.items() if not name.endswith(_COUNTERS)}
    weights, notes = choose_set(saved, wanted, path, choice, usual_key)
    sparse_layers = {
        f"{name}.weight": module
        for name, module in network.named_modules()
        if isinstance(module, SparseConvolution)
    }
    weights |= in_todays_layout(weights, sparse_layers)

    missing = [repr(name) for name in wanted if name not in weights]
    misshapen = [
        f"{name!r} is {show(weights[name].shape)}, expected {show(value.shape)}"
        for name, value in wanted.items()
        if name in weights and weights[name].shape != value.shape
    ]
    problems = [f"it lacks {_some(missing)}"] * bool(missing) + [_some(misshapen)] * bool(misshapen)
    left_over = [name for name in weights if name not in everything and _is_trained(name, weights)]
    parts = dict(network.named_children())
    if inside := [repr(name) for name in left_over if name.partition(".")[0] in parts]:
        problems.append(f"the network has no place for {_some(inside)}")
    if len(missing) == len(wanted):
        problems.append(
            f"its own names are like {max(saved, key=lambda name: saved[name].numel())!r}"
        )
    if problems:
        raise InputError(
            f"{path} does not fit the config's network: {'; '.join(problems)}. "
            "Use the config that it was trained with"
        )
    for name, value in wanted.items():
        value.copy_(weights[name])
    absent = sorted({repr(name.partition(".")[0]) for name in left_over})
    note = f"the config has no {_some(absent)}, so the checkpoint's weights for that are not used"
    return [*notes, note] if absent else notes
