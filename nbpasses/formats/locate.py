"""Find the model file that a folder, a file or a common prefix stands for."""

import re
from pathlib import Path

from nbpasses.errors import FormatError
from nbpasses.formats.files import PathLike, blaming, diagnose, user_path
from nbpasses.formats.hub_cache import snapshot_of

_PROGRAM_SUFFIXES = (".pdmodel", ".json", ".onnx")
_COMPANION_SUFFIXES = (".pdiparams", ".pdiparams.info", ".onnx.data", ".onnx_data")
_CHECKPOINT_SUFFIXES = (".pdparams", ".pdopt", ".pt", ".pth", ".bin", ".ckpt", ".safetensors")
OLD_PROGRAMS = ("__model__", "model")
OLD_WEIGHTS = ("__params__", "params")
_GENERIC_NAME = re.compile(r"(?i)(models?|infer|inference|onnx|paddle|export|exported|[-_.])+")
_EXPECTED = "a .pdmodel, a Paddle 3 .json, a __model__ or an .onnx file"


def locate(given: PathLike) -> Path:
    path = user_path(given)
    if "\0" in str(path):
        raise FormatError(f"cannot read {str(path)!r}: a path cannot hold a null character")
    with blaming(path):
        if path.is_dir():
            return _choose(sorted(path.iterdir()), "the folder has no model")
        if not path.exists():
            return _choose(_with_prefix(path), "there is no such file, folder or prefix")
        for suffix in _COMPANION_SUFFIXES:
            if path.name.endswith(suffix):
                prefix = path.parent / path.name.removesuffix(suffix)
                return _choose(_with_prefix(prefix), "it holds weights, with no model beside it")
        if path.name in OLD_WEIGHTS:
            programs = [path.with_name(name) for name in OLD_PROGRAMS]
            return _choose(programs, "it holds weights, with no model beside it")
        return path


def _with_prefix(prefix: Path) -> list[Path]:
    suffixes = _PROGRAM_SUFFIXES + _CHECKPOINT_SUFFIXES
    return [prefix.parent / (prefix.name + suffix) for suffix in suffixes]


def _choose(candidates: list[Path], lack: str) -> Path:
    # macOS leaves a `._name` file beside each file of an archive.
    files = [path for path in candidates if path.is_file() and not path.name.startswith("._")]
    models = [path for path in files if _is_model(path)]
    if len({path.stem for path in models}) > 1:
        names = ", ".join(path.name for path in models[:10])
        raise FormatError(f"it holds several models ({names}): give the path of one")
    if models:  # Paddle 3 prefers the .json too: exporting again leaves an old .pdmodel behind.
        return max(models, key=lambda path: (path.suffix == ".json", path.suffix == ".pdmodel"))
    for path in files:
        if path.suffix in _CHECKPOINT_SUFFIXES:
            diagnose(path)
    inner = [path.name for path in candidates if path.is_dir() and not path.name.startswith(".")]
    hint = f"; try one of its folders ({', '.join(inner[:10])})" if inner else ""
    raise FormatError(f"{lack}: expected {_EXPECTED}{hint}")


def _is_model(path: Path) -> bool:
    if path.suffix != ".json":
        return path.suffix.lower() in _PROGRAM_SUFFIXES or path.name in OLD_PROGRAMS
    with path.open("rb") as file:  # Hubs put config.json and its like beside the model.
        return path.with_suffix(".pdiparams").exists() or b'"base_code"' in file.read(256)


def model_name(path: Path) -> str:
    """Most files are called `inference` or `model`: then a folder or a repository tells more."""
    folder, snapshot = path.parent.resolve(), snapshot_of(path)
    folders = folder.relative_to(snapshot.folder if snapshot else folder.anchor).parts
    telling = [name for name in (*folders, path.stem) if not _GENERIC_NAME.fullmatch(name)]
    repository = [snapshot.repository_name] if snapshot else []
    return "-".join(repository + telling[-1:]) or path.stem
