"""The orders in which spconv's releases saved a weight's axes. Only the shapes tell them apart."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from typing import Protocol

from torch import Tensor

from onnx_bev._errors import InputError


class Layer(Protocol):
    """What is read of a sparse convolution."""

    in_channels: int
    out_channels: int
    kernel_size: list[int]
    conv1x1: bool


class Layout(enum.Enum):
    """Each value is the axis that holds the output channels. The other axes keep their order."""

    TODAY = 0
    SPCONV_1 = -1
    SPCONV_2_1 = -2


def in_todays_layout(
    weights: Mapping[str, Tensor], layers: Mapping[str, Layer]
) -> dict[str, Tensor]:
    """The sparse weights of a checkpoint, as today's layers hold them.

    Args:
        weights: The whole checkpoint.
        layers: The layer of each sparse weight, by the weight's key.

    Returns:
        The weights of those keys that the checkpoint has. One that fits no layout is as it was.

    Raises:
        InputError: No shape tells which of the two older layouts a weight has.
    """
    result = {key: weights[key] for key in layers if key in weights}
    fits = {key: fitting_layouts(weight, layers[key]) for key, weight in result.items()}
    for key, own in fits.items():
        if not own:
            continue
        layout = choose_layout(layers[key], own, fits.values())
        if layout is None:
            raise InputError(ambiguity(key))
        result[key] = from_layout(result[key], layers[key], layout)
    return result


def fitting_layouts(weight: Tensor, layer: Layer) -> frozenset[Layout]:
    """The layouts in which the layer's weight has this shape."""
    shapes = {
        Layout.TODAY: (layer.out_channels, *layer.kernel_size, layer.in_channels),
        Layout.SPCONV_1: (*layer.kernel_size, layer.in_channels, layer.out_channels),
        Layout.SPCONV_2_1: (*layer.kernel_size, layer.out_channels, layer.in_channels),
    }
    return frozenset(layout for layout, shape in shapes.items() if shape == weight.shape)


def choose_layout(
    layer: Layer, own: frozenset[Layout], file: Iterable[frozenset[Layout]]
) -> Layout | None:
    """One of the layouts that a weight fits, by those that its file's weights fit, or else None."""
    # A file can mix layouts, since spconv 2.1 chose one for each layer. So a weight that shares no
    # layout with this one says nothing about it, and neither do weights that disagree.
    left = own.intersection(*(other for other in file if other & own)) or own
    if Layout.TODAY in left:
        return Layout.TODAY
    if len(left) == 1 or _has_one_memory_order(layer):
        return next(iter(left))
    return None


def from_layout(weight: Tensor, layer: Layer, layout: Layout) -> Tensor:
    """A weight that was saved in `layout`, in today's."""
    if layout is Layout.TODAY:
        return weight
    if _has_one_memory_order(layer):
        return weight.reshape(layer.out_channels, *layer.kernel_size, layer.in_channels)
    return weight.movedim(layout.value, 0).contiguous()


def _has_one_memory_order(layer: Layer) -> bool:
    # Every release reads a 1x1 layer's memory as [in, out], whatever shape it declares.
    return layer.conv1x1 or layer.out_channels == 1


def ambiguity(key: str) -> str:
    """What to say when `choose_layout` cannot choose."""
    return (
        f"the shapes do not tell whether the sparse weight {key!r} is [*kernel, Cin, Cout], as in "
        "spconv 1.x and MMCV, or [*kernel, Cout, Cin], as in spconv 2.1. Replace it with "
        "weight.movedim(-1, 0) for the first, or weight.movedim(-2, 0) for the second"
    )
