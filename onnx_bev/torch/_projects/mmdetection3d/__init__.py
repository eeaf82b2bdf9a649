"""MMDetection3D, and the projects that are built on it."""

from onnx_bev.torch._adapt.project import Project
from onnx_bev.torch._projects.mmdetection3d import building, configs, extensions, operators, patches

PROJECT = Project(
    name="MMDetection3D",
    package="mmdet3d",
    extensions=operators.EXTENSIONS,
    replacements=operators.REPLACEMENTS,
    recognise_extension=extensions.recognise,
    # Its own list of requirements takes minutes to resolve.
    install='pip install ".[mmdet3d]" && pip install --no-deps '
    "mmdet3d==1.4.0 mmdet==3.3.0 mmcv-lite==2.1.0 mmengine==0.10.7",
    other_packages=("projects",),
    config_keys=("_base_", "read_base", "model", "test_dataloader"),
    read_config=configs.read,
    build=building.build,
    weights_key="state_dict",
    patches=patches.PATCHES,
)
