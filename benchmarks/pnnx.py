"""ONNX models converted for ncnn by its converter, pnnx."""

import shutil
import subprocess
import tempfile
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

from benchmarks import cache, inputs, models
from benchmarks.suites import Case

_TYPES = {"float32": "f32", "int64": "i64"}


class ConversionError(Exception):
    """pnnx cannot convert a model. The message is one line."""


def converted(case: Case) -> Path:
    """The cached `.param` file for one sample of this input, with its `.bin` beside it."""
    case = Case(case.model, (1, *case.shape[1:]))
    name = f"ncnn-{distribution('pnnx').version}-{case}".replace(" ", "-")
    return cache.folder(name, partial(_convert, case)) / "model.ncnn.param"


def _convert(case: Case, folder: Path) -> None:
    # The wheel's Python wrapper would import PyTorch, which the program itself does not need.
    program = str(distribution("pnnx").locate_file("pnnx/pnnx"))
    feed = inputs.make(case.model, case.shape)
    shapes = ",".join(f"{list(array.shape)}{_TYPES[array.dtype.name]}" for array in feed.values())
    command = [program, "model.onnx", f"inputshape={shapes.replace(' ', '')}", "fp16=0"]
    # pnnx writes several copies of the weights beside the model.
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(models.path(case.model, "onnx"), Path(scratch, "model.onnx"))
        done = subprocess.run(
            command, cwd=scratch, capture_output=True, text=True, errors="replace", check=False
        )
        if done.returncode:
            last_words = done.stderr.strip().rpartition("\n")[2]
            raise ConversionError(f"pnnx ended with status {done.returncode}: {last_words}")
        for name in ("model.ncnn.param", "model.ncnn.bin"):
            shutil.move(Path(scratch, name), folder)
