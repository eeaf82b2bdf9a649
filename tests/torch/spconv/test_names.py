"""Whatever the real spconv offers can be reached here, and works or is refused by name."""

import contextlib
import importlib
import inspect
import re
from pathlib import Path

import pytest

import onnx_bev
from tests.support import python

torch = pytest.importorskip("torch")
ours = onnx_bev.torch.spconv
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
DEFINITION = re.compile(
    r"^(?:def |class |(?=\w+ ?[=:]))([A-Za-z]\w*)(?<!try)(?<!else)(?<!except)\b", re.M
)
LAYERS = {
    "SparseConv3d": (2, 4, 3, 2, 1, 1, 1, False, "key", None, True, False, True, "name"),
    "SubMConv2d": (2, 4, 3, 1, 0, 2, 1, False, "key", None, True, True, "name"),
    "SparseInverseConv3d": (2, 4, 3, "key", False, None, True, True, "name"),
    "SparseMaxPool3d": (3, None, 1, 2, "key", None, False, "name"),
}


@pytest.fixture
def real():
    return pytest.importorskip("spconv.pytorch")


def public(item):
    return [name for name in dir(item) if not name.startswith("_")]


def test_every_name_of_every_submodule_imports(real):
    """The files are read as text, since some do not import with today's PyTorch."""
    folder = Path(real.__file__).parent
    for path in folder.rglob("*.py"):
        parts = [
            part for part in path.relative_to(folder).with_suffix("").parts if part != "__init__"
        ]
        module = importlib.import_module(".".join([ours.__name__, *parts]))
        names = DEFINITION.findall(path.read_text(encoding="utf-8"))
        assert [name for name in names if not hasattr(module, name)] == [], path


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_takes_spconvs_arguments_by_position_and_has_its_members(name, real):
    theirs, mine = (getattr(library, name)(*LAYERS[name]) for library in (real, ours))
    for member in public(theirs):
        expected, found = getattr(theirs, member), getattr(mine, member)
        if isinstance(expected, int | float | str | list | None):
            assert found == expected, member


def test_the_base_classes_take_spconvs_arguments_in_its_order(real):
    for name in ("conv.SparseConvolution", "core.SparseConvTensor"):
        module, _, member = name.partition(".")
        theirs, mine = (getattr(getattr(library, module), member) for library in (real, ours))
        expected = list(inspect.signature(theirs.__init__).parameters)
        assert list(inspect.signature(mine.__init__).parameters)[:-1] == expected


def test_other_objects_have_spconvs_members(real):
    def objects(library):
        x = library.SparseConvTensor(torch.ones(1, 2), torch.zeros(1, 3).int(), [4, 4], 1)
        y = library.SparseConv2d(2, 2, 3, indice_key="a")(x)
        utils = importlib.import_module(f"{library.__name__}.utils")
        voxeliser = utils.PointToVoxel([1] * 3, [0, 0, 0, 2, 2, 2], 3, 1, 1)
        return y, y.find_indice_pair("a"), voxeliser, library.SparseSequential()

    for theirs, mine in zip(objects(real), objects(ours), strict=True):
        for member in public(theirs):
            with contextlib.suppress(onnx_bev.Error):
                assert hasattr(mine, member), member


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda: ours.pool.SparseMaxPool4d(2), "SparseMaxPool4d"),
        (lambda: ours.conv.SubMConv4d(1, 1, 3), "SubMConv4d"),
        (lambda: ours.ops.get_indice_pairs(), "get_indice_pairs"),
        (lambda: ours.functional.SubMConvFunction.apply(), "SubMConvFunction.apply"),
        (lambda: bool(ours.conv.FILTER_HWIO), "FILTER_HWIO"),
        (lambda: ours.quantization.intrinsic.qat.SparseConvBn(), "SparseConvBn"),
        (lambda: ours.PointToVoxel([1, 1], [0, 0, 2, 2], 2, 1, 1), "PointToVoxel on 2 axes"),
    ],
)
def test_what_we_lack_is_refused_by_name_when_used(use, name):
    with pytest.raises(onnx_bev.Error, match=name):
        use()


def test_a_name_that_spconv_lacks_is_missing_here_too():
    assert not any(hasattr(module, "SparseConv5d") for module in (ours, ours.conv, ours.pool))


@pytest.mark.slow
def test_the_submodules_stand_in_too():
    python(
        """
        import onnx_bev.torch
        onnx_bev.torch.stand_in()
        import spconv.pytorch.quantization.intrinsic.qat
        from spconv.pytorch.functional import sparse_add
        from spconv.pytorch.modules import is_spconv_module
        from spconv.pytorch.conv import SubMConv3d
        assert sparse_add is onnx_bev.torch.spconv.sparse_add
        assert is_spconv_module(SubMConv3d(1, 1, 1))
        """,
        with_torch=True,
    )
