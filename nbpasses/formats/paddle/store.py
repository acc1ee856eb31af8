"""Where a program is written."""

import os
from pathlib import Path

from nbpasses.errors import FormatError
from nbpasses.formats.files import PathLike
from nbpasses.formats.replacing import target_path


def program_path(given: PathLike) -> Path:
    """The `.pdmodel` that a file, a prefix or a folder stands for."""
    path = target_path(given)
    if path.suffix in (".pdmodel", ".pdiparams"):
        return path.with_suffix(".pdmodel")
    if os.path.isdir(path) or os.fspath(given).endswith(("/", os.sep)):  # noqa: PTH112
        return path / "inference.pdmodel"
    if path.suffix in (".onnx", ".json"):
        raise FormatError(f"cannot write {path}: only .pdmodel is written, so name it that")
    return path.with_name(f"{path.name}.pdmodel")
