"""The `nbpasses` command."""

import argparse
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nbpasses as nbp
from nbpasses.analysis.gaps import gaps_of
from nbpasses.formats.files import blaming
from nbpasses.kernels.emit.processor import NAMED
from nbpasses.ops import Shapes
from nbpasses.units import parse_shape
from nbpasses.zoo import sample_shapes


def main(arguments: Sequence[str] | None = None) -> int:
    ours, rest = _split(sys.argv[1:] if arguments is None else list(arguments))
    options = _parser().parse_args(ours)
    try:
        if options.command == "lab":
            _lab(Path(options.folder).expanduser(), rest)
        elif options.command == "export":
            _export(options)
        else:
            _report(options)
    except nbp.Error as error:
        print(f"nbpasses: {error}", file=sys.stderr)
        return 1
    return 0


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """For `lab`, all from the first option on is JupyterLab's, values included."""
    if arguments[:1] == ["lab"] and not {"-h", "--help"} & set(arguments):
        for index, argument in enumerate(arguments):
            if argument.startswith("-"):
                return arguments[:index], arguments[index:]
    return arguments, []


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("nbpasses", description=nbp.__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    lab = commands.add_parser(
        "lab",
        help="copy the tutorials to a folder and open JupyterLab",
        description="Copy the tutorials to a folder, overwriting nothing, and open the first.",
        epilog="Options after the folder, such as --no-browser or --port=8890, go to JupyterLab.",
    )
    lab.add_argument("folder", nargs="?", default="nbpasses-tutorials", help="default: %(default)s")
    report = commands.add_parser(
        "report",
        help="write a model's memory report as one HTML file",
        description="Write a model's graph, passes and memory plan as one HTML file.",
    )
    _add_model_options(report)
    report.add_argument(
        "-o", "--output", metavar="FILE", help="default: MODEL-report.html, or -2, -3..."
    )
    report.add_argument("--overwrite", action="store_true", help="replace the file if it is there")
    export = commands.add_parser(
        "export",
        help="write a model as a shared library that needs no Python",
        description="Write a shared library, a C header and example, weights and a Python package.",
    )
    _add_model_options(export)
    export.add_argument("folder", help="its name becomes the library's")
    export.add_argument(
        "--up-to",
        action="append",
        default=[],
        metavar="NAME=SHAPE",
        help="as --shape, but smaller sizes are taken too",
    )
    export.add_argument(
        "--carry", action="store_const", const="auto", help="keep caches and state between runs"
    )
    export.add_argument(
        "--cache", choices=("float16", "int8"), help="the format of a carried cache"
    )
    export.add_argument("--target", choices=NAMED, help="default: this CPU")
    export.add_argument(
        "--cut-before",
        action="append",
        default=[],
        metavar="OP",
        help="leave out the op of this name, and all that follows from it; may be repeated",
    )
    return parser


def _add_model_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", help="a Paddle or ONNX model: its folder or its file")
    command.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="NAME=SHAPE",
        help="an input's shape, x=1x3x960x960, or a dimension's size, batch=8; may be repeated",
    )
    command.add_argument("--budget", help="the largest arena, such as 16MiB")
    command.add_argument("--total-budget", help="the largest footprint, weights included")
    command.add_argument("--threads", type=int, help="default: the cores that may be used")


def tutorials() -> list[Path]:
    """A wheel has them inside the package, and a checkout beside it."""
    package = Path(nbp.__file__).parent
    inside = package / "tutorials"
    return sorted((inside if inside.is_dir() else package.parent / "notebooks").glob("*.ipynb"))


def copy_tutorials(folder: Path) -> list[Path]:
    """Copy those that the folder lacks, and give their paths."""
    copied = []
    with blaming(folder, "write"):
        folder.mkdir(parents=True, exist_ok=True)
        for source in tutorials():
            try:
                with (folder / source.name).open("xb") as target:
                    target.write(source.read_bytes())
            except FileExistsError:
                continue
            copied.append(folder / source.name)
    return copied


def _lab(folder: Path, jupyter_options: Sequence[str]) -> None:
    copied, names = copy_tutorials(folder), tutorials()
    print(f"{folder}: {len(copied)} tutorials copied, {len(names) - len(copied)} kept", flush=True)
    os.chdir(folder)
    command = [sys.executable, "-P", "-m", "jupyterlab", names[0].name, *jupyter_options]
    os.execv(sys.executable, command)


def _shapes(graph: nbp.Graph, entries: Sequence[str]) -> Shapes:
    """With one input, its name may be left out."""
    inputs = [value.name for value in graph.inputs]
    shapes: dict[str, tuple[int | str, ...] | int] = {}
    for entry in entries:
        name, _, text = entry.rpartition("=")
        if not name and len(inputs) != 1:
            example = _shape_options(graph) or f"--shape NAME={text}"
            raise nbp.InputError(
                f"name what each shape is for, as in {example}; the inputs are {', '.join(inputs)}"
            )
        name, shape = name.strip() or inputs[0], parse_shape(text)
        is_dimension = name not in inputs and len(shape) == 1
        shapes[name] = shape[0] if is_dimension and isinstance(shape[0], int) else shape
    return shapes


def _load(options: argparse.Namespace) -> nbp.Graph:
    graph = nbp.load(options.model)
    return nbp.with_shapes(graph, _shapes(graph, options.shape)) if options.shape else graph


def _export(options: argparse.Namespace) -> None:
    graph = _load(options)
    if options.cut_before:
        graph = nbp.cut_before(graph, *options.cut_before)
    if gaps_of(graph).is_open and not options.up_to:
        example = _shape_options(graph)
        raise nbp.InputError(
            f"an export needs your sizes, as in: {example}; or --up-to, for limits"
        )
    names = ("budget", "total_budget", "threads", "carry", "cache")
    settings = {name: getattr(options, name) for name in names}
    up_to: Any = _shapes(graph, options.up_to) or None
    model = nbp.compile(graph, up_to=up_to, **settings)
    print(model.export(options.folder, options.target))


def _report(options: argparse.Namespace) -> None:
    graph = _load(options)
    names = ("budget", "total_budget", "threads", "overwrite")
    settings = {name: getattr(options, name) for name in names}
    print(nbp.report(graph, options.output, **settings))
    gaps = gaps_of(graph)
    if gaps.is_open:
        inputs = ", ".join(repr(value) for value in graph.inputs if not value.is_static)
        print(
            f"nbpasses: the report has no memory plan, because of the open dimensions of {inputs}. "
            f"Add your sizes, as in: {_shape_options(graph)}",
            file=sys.stderr,
        )
    for note in gaps.notes[gaps.is_open :]:
        print(f"nbpasses: {note}", file=sys.stderr)


def _shape_options(graph: nbp.Graph) -> str:
    words = []
    for name, size in sample_shapes(graph).items():
        text = size if isinstance(size, int) else "x".join(map(str, size))
        words += ["--shape", f"{name}={text}"]
    return shlex.join(words)
