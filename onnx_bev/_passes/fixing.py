"""`onnx_bev.fix_inputs`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike

from onnx_bev._detector_info import CALIBRATION, KEY, DetectorInfo
from onnx_bev._errors import InputError, suggest
from onnx_bev._opdef import Array
from onnx_bev._opdef.casting import cast_safely
from onnx_bev._opdef.shapes import may_match, show
from onnx_bev._passes.files.loading import Loaded, load
from onnx_bev._passes.files.reading import Source
from onnx_bev._passes.graph.editing import prune
from onnx_bev._passes.graph.values import shape_of
from onnx_bev._passes.standard.constants import Constants
from onnx_bev._passes.standard.opsets import raise_ir_version


def _fitted(value: ir.Value, given: ArrayLike) -> Array:
    """`given` as an array of an input's type and shape."""
    if not isinstance(value.type, ir.TensorType) or value.dtype == ir.DataType.STRING:
        raise InputError(f"fix_inputs: input {value.name!r} is not a tensor of numbers")
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"fix_inputs: input {value.name!r} is not an array: {error}") from None
    shape = shape_of(value)
    if shape is not None and not may_match(array.shape, shape):
        raise InputError(
            f"fix_inputs: input {value.name!r} has shape {show(array.shape)}, "
            f"expected {show(shape)}"
        )
    return cast_safely(array, value.type.dtype.numpy(), value.name or "", "fix_inputs")


def _fold_behind(graph: ir.Graph, fixed: set[ir.Value], constants: Constants) -> None:
    """Replace what now follows from the `fixed` values with constants, as far as can be folded."""
    folded: dict[ir.Value, Array] = {}
    for node in graph:  # in order, so that no chain is too deep for `constants`
        if fixed.isdisjoint(node.inputs) and folded.keys().isdisjoint(node.inputs):
            continue
        for value in node.outputs:
            array = None if value.is_graph_output() else constants.get(value)
            if array is not None:
                folded[value] = array
    for value, array in folded.items():
        replacement = ir.val(f"{value.name}/fixed", const_value=ir.tensor(array))
        graph.register_initializer(replacement)
        value.replace_all_uses_with(replacement)
        fixed.add(replacement)
    prune([*fixed, *folded])


def _note_fixed_calibration(model: ir.Model, fixed: Mapping[str, ir.Value]) -> None:
    """So that a `Detector` can refuse the frames of another rig."""
    calibration = {
        name: value.const_value.numpy().tolist()
        for name, value in fixed.items()
        if name in CALIBRATION and value.const_value is not None
    }
    info = DetectorInfo.from_metadata(model.metadata_props) if calibration else None
    if info is None or info.rig is None:
        return
    rig = dataclasses.replace(info.rig, fixed={**info.rig.fixed, **calibration})
    model.metadata_props[KEY] = dataclasses.replace(info, rig=rig).to_json()


def fix_in_place(loaded: Loaded, values: Mapping[str, ArrayLike]) -> None:
    model = loaded.model
    raise_ir_version(model)
    inputs = {value.name or "": value for value in model.graph.inputs}
    for name, given in values.items():
        if name not in inputs:
            raise InputError(f"fix_inputs: the model has no input {name!r}{suggest(name, inputs)}")
        value = inputs[name]
        value.const_value = ir.tensor(_fitted(value, given), name=name)
        value.shape = ir.Shape(value.const_value.shape.numpy())
        model.graph.inputs.remove(value)
        model.graph.register_initializer(value)
    _note_fixed_calibration(model, {name: inputs[name] for name in values})
    _fold_behind(model.graph, {inputs[name] for name in values}, Constants(model, loaded.files))


def fix_inputs(model: Source, values: Mapping[str, ArrayLike]) -> onnx.ModelProto:
    """Turn some of a model's inputs into constants, such as the ranks of a fixed camera rig.

    Index arithmetic that depends on nothing else is done now. The session then checks and sorts
    constant ranks once, and `convert` and `lower` write smaller and faster graphs for them.

    Args:
        model: A path, bytes or a ModelProto. Other exporters' nodes stay as they are.
        values: Arrays by input name. Each is cast to its input's type, if no integer changes.

    Returns:
        A copy without those inputs, and with any external data read in.

    Raises:
        InputError: The model has no such input, or a value does not fit its type or shape.
        ModelError: The model cannot be read.
    """
    loaded = load(model)
    fix_in_place(loaded, values)
    return loaded.to_proto()
