"""The rest of the names under `spconv.pytorch`: its submodules, and all that we refuse.

spconv's submodules import one another's names, and programs take a name from any of them. So each
submodule here offers every name.
"""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from onnx_bev.torch._binding.unsupported import (
    UnsupportedValue,
    unsupported_class,
    unsupported_function,
)

# Each comes after its parent.
SUBMODULES = """
    constants conv core cppcore functional hash identity interpreter modules ops pool spatial tables
    utils quantization quantization.backend_cfg quantization.core quantization.fake_q
    quantization.fuse_mapping quantization.graph quantization.interpreter quantization.modules
    quantization.qmapping quantization.utils quantization.quantized quantization.quantized.conv
    quantization.quantized.reference quantization.intrinsic quantization.intrinsic.modules
    quantization.intrinsic.qat quantization.intrinsic.qat.modules quantization.intrinsic.quantized
    quantization.intrinsic.quantized.conv_relu
""".split()  # noqa: SIM905

_REFUSED = """
    SparseConv1d SparseConv4d SubMConv1d SubMConv4d SparseInverseConv1d SparseInverseConv4d
    SparseConvTranspose1d SparseConvTranspose2d SparseConvTranspose3d SparseConvTranspose4d
    SparseConvolutionBase DEFAULT_SPARSE_CONV_TYPES FILTER_HWIO

    SparseMaxPool1d SparseMaxPool4d SparseAvgPool SparseAvgPool1d SparseAvgPool2d SparseAvgPool3d
    SparseGlobalAvgPool SparseGlobalMaxPool SparseGlobalMaxOrAvgPool ALL_POOL_LAYERS

    AddTable AddTableMisaligned ConcatTable JoinTable Identity RemoveDuplicate RemoveGrid ToDense
    SparseBatchNorm SparseSyncBatchNorm SparseIdentity SparseReLU PrintCurrentTime PrintTensorMeta
    assign_name_for_sparse_modules

    SparseConvFunction SparseInverseConvFunction SparseImplicitGemmFunction SubMConvFunction
    SparseMaxPoolFunction SparseMaxPoolImplicitGemmFunction SparseAvgPoolImplicitGemmFunction
    get_conv_output_size get_deconv_output_size get_indice_pairs get_indice_pairs_implicit_gemm
    indice_conv indice_conv_backward indice_inverse_conv indice_subm_conv fused_indice_conv
    implicit_gemm implicit_gemm_backward indice_maxpool indice_maxpool_backward
    indice_maxpool_implicit_gemm indice_maxpool_implicit_gemm_backward indice_avgpool_implicit_gemm
    indice_avgpool_implicit_gemm_backward global_pool_rearrange maximum_value_int_ expand_nd
    scatter_nd identity_decorator ImplicitGemmIndiceData HashTable main DEBUG
    DEBUG_INT64_HASH_K INT32_MAX

    ThrustSortAllocator TorchAllocator TorchSpconvMatmul SpConvTensorMeta get_arch
    get_current_stream torch_tensor_to_tv torch_tensors_to_tv is_amp_enabled PYTORCH_VERSION
    TORCH_HAS_AMP NetworkInterpreter REGISTERED_NODE_HANDLERS get_node_handler
    register_method_handler register_node_handler
""".split()  # noqa: SIM905


def look_up(ours: Mapping[str, Any], submodule: str, name: str) -> Any:
    """What a name gives in a submodule, or in the package itself if that is ""."""
    if name in ours:
        return ours[name]
    is_for_quantization = submodule.startswith("quantization") and not name.startswith("_")
    if name in _REFUSED or is_for_quantization:
        return _refusal(f"spconv.pytorch.{name}", name)
    module = f"{__package__}.{submodule}".rstrip(".")
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _refusal(full_name: str, name: str) -> Any:
    if name.isupper() or name.endswith("Function"):  # an autograd Function is used by its `apply`
        return UnsupportedValue(full_name)
    if name[0].isupper():
        return unsupported_class(full_name)
    return unsupported_function(full_name)


def add_submodules(ours: Mapping[str, Any]) -> None:
    """Make every submodule importable. One that is a file of ours gains the names that it lacks."""
    for submodule in SUBMODULES:
        full_name = f"{__package__}.{submodule}"
        module = sys.modules.setdefault(full_name, empty_package(full_name))
        vars(module)["__getattr__"] = functools.partial(look_up, ours, submodule)
        parent, _, child = full_name.rpartition(".")
        setattr(sys.modules[parent], child, module)


def empty_package(name: str) -> ModuleType:
    spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
    return importlib.util.module_from_spec(spec)
