"""Checks on a model's files that every reader shares."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nbpasses.errors import Error, FormatError, InputError
from nbpasses.formats.hub_cache import snapshot_of
from nbpasses.formats.limits import MAX_PROGRAM_BYTES
from nbpasses.units import format_bytes

PathLike = str | os.PathLike[str]

_EXPORT = "export it for inference with `paddle.jit.save` or `torch.onnx.export`"
_IMPOSTORS = {
    rb"\Z": "is empty: download or export it again",
    rb"version https://git-lfs": "is a Git LFS pointer, not the real file: run `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|\?xml)": (
        "is a saved web page: download the file itself, from the page's raw or download link"
    ),
    rb"\x80[\x02-\x05]": f"is a pickled training checkpoint, which is never opened: {_EXPORT}",
    rb"PK\x03\x04": f"is a zip archive: unpack it, or if it is a training checkpoint, {_EXPORT}",
    rb'(?s)...\0{5}\{"': f"holds only safetensors weights, and no network: {_EXPORT}",
    rb"(?s)\x1f\x8b\x08|.{257}ustar(\x0000|  \0)": "is a tar or gzip archive: unpack it first",
}


def user_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a path, as str or Path, not a {type(path).__name__}")
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises on `~unknown`


@contextmanager
def blaming(path: Path | str, action: str = "read") -> Iterator[None]:
    """Turn a refusal or a system error raised inside into a FormatError that names the file."""
    start = f"cannot {action} "
    try:
        yield
    except OSError as error:
        raise FormatError(f"{start}{path}: {error.strerror or error}") from error
    except Error as error:
        if isinstance(error, FormatError) and str(error).startswith(start):
            raise
        raise FormatError(f"{start}{path}: {error}") from error


def diagnose(path: Path) -> None:
    """Refuse what people get in place of a model or its weights, saying what it is."""
    with blaming(path):
        if not path.is_file():  # Opening a pipe would hang.
            raise FormatError("it is not a regular file" if path.exists() else "no such file")
        with path.open("rb") as file:
            refuse_impostor(file.read(512))


def refuse_impostor(head: bytes) -> None:
    for pattern, verdict in _IMPOSTORS.items():
        if re.match(pattern, head):
            raise FormatError(f"it {verdict}")


def read_program_bytes(path: Path) -> bytes:
    """The whole of a file that describes a network."""
    diagnose(path)
    with blaming(path):
        if path.stat().st_size > MAX_PROGRAM_BYTES:
            raise FormatError(f"it is larger than the limit of {format_bytes(MAX_PROGRAM_BYTES)}")
        return path.read_bytes()


def beside(model: Path, name: str) -> Path:
    """The file that the model file calls `name`, which must be in the model's folder.

    It may be a link into the folder that the model file itself links to or, in Hugging Face's
    cache, into the cache's blobs.
    """
    if "\0" not in name and not Path(name).anchor and ".." not in re.split(r"[/\\]", name):
        path = model.parent / name
        folders = [model.parent.resolve(), model.resolve().parent]
        if snapshot := snapshot_of(model):
            folders += snapshot.blob_folders  # Not resolved: a link in their place leads elsewhere.
        if any(map(Path(os.path.realpath(path)).is_relative_to, folders)):
            return path
    raise FormatError(f"cannot read {model}: the weights file {name!r} leaves the model's folder")
