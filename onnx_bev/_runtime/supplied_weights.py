"""Getting weights the way that onnxruntime would.

SessionOptions can replace an initializer, or the file that holds it, and cannot be asked whether
they do. But the session reads some tensors itself, such as the constant inputs of our nodes. So it
has onnxruntime read them, as the outputs of a small model that is opened with those options.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime

from onnx_bev._errors import ModelError
from onnx_bev._opdef import Array
from onnx_bev._passes.files.loading import Loaded
from onnx_bev._passes.files.weights import DataFiles, external_tensors
from onnx_bev._passes.graph.inlining import inline
from onnx_bev._passes.resolving.resolve import is_ours_or_foreign
from onnx_bev._passes.standard.constants import Constants, ReadConstants
from onnx_bev._runtime import options as session_options

_INTEGER_TYPES = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
_NUMPY_TYPES = {"FLOAT16", "FLOAT", "DOUBLE", "BOOL", *_INTEGER_TYPES}
"""The types that onnxruntime can return as NumPy arrays."""


def settle_weights(loaded: Loaded, options: onnxruntime.SessionOptions | None) -> Path | None:
    """Put the tensors that the passes read within their reach.

    Returns:
        The folder in which onnxruntime must look for external data, unless the options name one.
    """
    if options is None:
        loaded.attach_data()
        return _follow_links(loaded.model, loaded.files) if loaded.files else None

    files, loaded.files = loaded.files, None  # from here on, the passes must not read files
    inline(loaded.model, is_ours_or_foreign)
    if session_options.has_data_folder(options):
        files = None
    folder = files.folder if files else None
    if files is not None:  # onnxruntime 1.23 would read a file anywhere
        for external in external_tensors(loaded.model):
            files.locate(external.tensor)
    try:
        _fetch(loaded.model, options, folder, _initializers_to_read(loaded.model))
    except ModelError:
        if files is None:
            raise
        for external in external_tensors(loaded.model):
            files.verify(external.tensor)  # for a clearer error
        folder = _follow_links(loaded.model, files)
        _fetch(loaded.model, options, folder, _initializers_to_read(loaded.model))
    return folder


def constants_reader(
    loaded: Loaded, options: onnxruntime.SessionOptions | None, folder: Path | None
) -> ReadConstants:
    """For a pass that finds out later what it reads. `folder` is what `settle_weights` returned."""

    def read(initializers: set[ir.Value]) -> Constants:
        if options is not None:
            _fetch(loaded.model, options, folder, initializers)
        return Constants(loaded.model, loaded.files)

    return read


def _follow_links(model: ir.Model, files: DataFiles) -> Path:
    """Point the tensors at their real files, and return the folder that holds them all.

    onnxruntime follows a link out of the folder only for a model that it opens by its path.
    """
    externals = external_tensors(model)
    paths = [files.locate(external.tensor) for external in externals]
    if not paths:
        return files.folder
    folder = Path(os.path.commonpath([path.parent for path in paths]))
    for external, path in zip(externals, paths, strict=True):
        external.replace(_moved(external.tensor, external.tensor.name, path.relative_to(folder)))
    files.folder = folder
    return folder


def _moved(
    tensor: ir.ExternalTensor, name: str | None, location: str | os.PathLike[str]
) -> ir.ExternalTensor:
    return ir.ExternalTensor(
        location, tensor.offset, tensor.length, tensor.dtype, shape=tensor.shape, name=name or ""
    )


def _fetch(
    model: ir.Model,
    options: onnxruntime.SessionOptions,
    folder: Path | None,
    initializers: set[ir.Value],
) -> None:
    """Replace these initializers of the main graph with what onnxruntime makes of them."""
    wanted = [
        value
        for value in model.graph.initializers.values()
        if value in initializers
        and not (value.is_graph_input() or value.is_graph_output())
        and value.const_value is not None
        and value.const_value.dtype.name in _NUMPY_TYPES
    ]
    externals = external_tensors(model)
    if not wanted and not externals:
        return
    # Options that replace an external tensor fail on a model that lacks it, so all are there.
    tensors = {item.name: item.const_value for item in wanted}
    for number, external in enumerate(externals):
        name = external.initializer.name if external.initializer else f"onnx_bev.nested{number}"
        tensors[name] = _moved(external.tensor, name, external.tensor.location)
    arrays = _read_with(options, folder, tensors, [value.name for value in wanted])
    for value, array in zip(wanted, arrays, strict=True):
        if isinstance(value.const_value, ir.ExternalTensor):
            _leave_twin(model, value)
        value.const_value = ir.tensor(array, name=value.name)


def _initializers_to_read(model: ir.Model) -> set[ir.Value]:
    """Those that our nodes may take as constants, and small external ones."""
    nodes = filter(is_ours_or_foreign, model.graph.all_nodes())
    found = Constants(model).initializers_behind(value for node in nodes for value in node.inputs)
    small = {item.initializer for item in external_tensors(model) if not item.may_stay_on_disk}
    return found | {value for value in small if value is not None}


def _read_with(
    options: onnxruntime.SessionOptions,
    folder: Path | None,
    tensors: dict[Any, Any],
    wanted: list[Any],
) -> list[Array]:
    """The data of the `wanted` ones of these tensors, as initializers under these names."""
    values = [ir.Value(name=name, const_value=tensor) for name, tensor in tensors.items()]
    nodes = {
        value.name: ir.node("Identity" if value.name in wanted else "Shape", [value])
        for value in values
    }
    outputs = [node.outputs[0] for node in nodes.values()]
    graph = ir.Graph([], outputs, nodes=nodes.values(), initializers=values, opset_imports={"": 18})
    reader = ir.to_proto(ir.Model(graph, ir_version=10)).SerializeToString()

    own = session_options.set_for(
        session_options.copy(options), session_options.Needs(data_folder=folder)
    )
    own.enable_profiling = False
    own.optimized_model_filepath = ""
    own.log_severity_level = 4
    # Constant folding would use the model's own data, and not what `add_initializer` gave.
    own.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(
            reader, own, ["CPUExecutionProvider"], enable_fallback=False
        )
        results = dict(zip(nodes, session.run(None, {}), strict=True))
    except Exception as error:  # onnxruntime's errors share no base class
        raise ModelError(f"onnxruntime cannot read the model's weights: {error}") from None
    return [results[name] for name in wanted]


def _leave_twin(model: ir.Model, value: ir.Value) -> None:
    """Rename an external initializer, and leave a twin for options that replace it by name."""
    tensor, name = value.const_value, value.name
    assert isinstance(tensor, ir.ExternalTensor)
    twin = ir.Value(name=name, const_value=_moved(tensor, name, tensor.location))
    value.name = f"{name}/read"
    model.graph.register_initializer(twin)
    model.graph.append(ir.node("Shape", [twin]))
