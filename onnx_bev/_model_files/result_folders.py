"""Keeping a folder of results from mixing two runs."""

from __future__ import annotations

import json
import os
import re
import stat
import zipfile
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from onnx_bev._array_files import WRITER
from onnx_bev._errors import Error
from onnx_bev._files import real_path

RESULT_SUFFIXES = (".npz", ".json", ".png", ".txt")
_START_OF_BOXES = re.compile(r'\[\r?\n(\]|  \{"(class|label|score|box)": )')
_KITTI_RESULT = re.compile(r"(?!DontCare)\S+ -1 -1( \S+){13}\r?\n")


def check_folder(
    folder: Path, planned: Sequence[Path], output_names: Sequence[str], is_whole_run: bool
) -> list[str]:
    """Refuse to replace files that are not results, or to leave results of an earlier run.

    Args:
        folder: It need not exist.
        planned: The files that the run is to write, in any folder.
        output_names: Those of the model.
        is_whole_run: False for one sweep's results, which are meant to join others.

    Returns:
        Warnings of other files that could be taken for this run's results.
    """
    if not os.path.isdir(folder):
        return []
    ours = {file.name for file in planned if real_path(file.parent) == real_path(folder)}
    stems, suffixes = {Path(name).stem for name in ours}, {Path(name).suffix for name in ours}
    others = []
    for file in sorted(folder.iterdir()):
        if file.suffix not in RESULT_SUFFIXES or not os.path.isfile(file):
            continue
        is_result = _is_result(file, output_names)
        if file.name in ours:
            if not is_result:
                raise Error(
                    f"the results would replace {file}, which does not seem to be an earlier "
                    "result; remove it, or choose another folder"
                )
        elif is_result and is_whole_run:
            raise Error(
                f"{folder} holds results of an earlier run that this one would not replace, such "
                f"as {file.name}; remove them, or choose another folder"
            )
        elif is_result or file.suffix in suffixes or file.stem in stems:
            others.append(file.name)
    more = f" and {len(others) - 1} more" if len(others) > 1 else ""
    return [f"{folder} also holds {others[0]}{more}, not from this run"] if others else []


def remove_earlier_results(planned: Sequence[Path]) -> dict[Path, int]:
    """Remove the files that a run is about to replace, and return their permissions.

    Otherwise a sweep that fails, or a run that is stopped, would leave them among the new ones.
    """
    modes = {}
    for file in filter(os.path.isfile, planned):
        modes[file] = stat.S_IMODE(file.stat().st_mode)
        real_path(file).unlink()
    return modes


def _is_result(file: Path, output_names: Sequence[str]) -> bool:
    """Whether we wrote the file. Text has no place for our name, so its start must tell."""
    try:
        if file.suffix == ".npz":
            with zipfile.ZipFile(file) as archive:
                return archive.comment == WRITER.encode()
        if file.suffix == ".png":
            with Image.open(file) as image:
                return image.info.get("Software") == WRITER
        with file.open("rb") as stream:
            start = stream.read(1000).decode("ascii", "replace")
    except Exception:  # zipfile and Pillow share no base class
        return False
    if file.suffix == ".txt":  # a frame without boxes gives an empty one, named by its number
        return bool(_KITTI_RESULT.match(start)) if start else file.stem[-1:].isdecimal()
    starts_of_outputs = tuple(f"{{{json.dumps(name)}: " for name in output_names[:1])
    return bool(_START_OF_BOXES.match(start)) or start.startswith(starts_of_outputs)
