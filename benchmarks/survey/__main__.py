"""Plan varied networks, and fail if an arena, step count or estimated time is not as recorded."""

import argparse
import fnmatch
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import nbpasses as nbp
from benchmarks import accuracy
from benchmarks.survey import figures, files, running
from benchmarks.survey.figures import Figures
from benchmarks.survey.manifest import NETWORKS

_COLUMNS = ["arena, MiB", "bound, MiB", "arena / bound", "steps", "estimated ms"]
_RUN_COLUMNS = ["time / faster peer's", "error"]


def _options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help="networks, such as yolo or 'res*', or your own .onnx files with fixed shapes",
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--record", action="store_true", help="accept the figures")
    action.add_argument(
        "--without",
        action="append",
        default=[],
        choices=nbp.passes.DEFAULT_PIPELINE,
        metavar="PASS",
        help="leave a pass out, and list the networks that change; may be repeated",
    )
    parser.add_argument("--run", action="store_true", help="run each beside ONNX Runtime")
    parser.add_argument("--openvino", action="store_true", help="and beside OpenVINO")
    options = parser.parse_args(arguments)
    options.run |= options.openvino
    names = []
    for pattern in options.names or ["*"]:
        if pattern.endswith(".onnx") and Path(pattern).is_file():
            names.append(pattern)
        elif found := fnmatch.filter(NETWORKS, pattern):
            names += found
        else:
            parser.error(f"{pattern!r} is no .onnx file, and none of {', '.join(NETWORKS)}")
    options.names = list(dict.fromkeys(names))
    return options


def _print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _cells(own: Figures) -> list[str]:
    sizes = [f"{number:.2f}" for number in (own.arena / 2**20, own.bound / 2**20, own.share)]
    return [*sizes, str(own.steps), f"{own.microseconds / 1000:.2f}"]


def _summary(found: Mapping[str, Figures], runs: Mapping[str, running.Run]) -> str:
    shares = [own.share for own in found.values()]
    text = (
        f"{len(shares)} networks, {sum(share <= 0.5 for share in shares)} at half of the bound or "
        f"less. Arena / bound: geometric mean {statistics.geometric_mean(shares):.3f}, "
        f"worst {max(shares):.2f}."
    )
    if ratios := [row.ratio for row in runs.values()]:
        mean = statistics.geometric_mean(ratios)
        text += f" Time / faster peer's: geometric mean {mean:.2f}, worst {max(ratios):.2f}."
    return text


def _differences(found: Mapping[str, Figures], record: Mapping[str, Figures]) -> list[str]:
    return [
        f"{name}: {own.changes_from(record[name]) if name in record else 'not recorded'}"
        for name, own in found.items()
        if name in NETWORKS and own != record.get(name)
    ]


def main(arguments: Sequence[str] | None = None) -> int:
    options = _options(arguments)
    files.export_missing(name for name in options.names if name in NETWORKS)
    record = figures.read_record()
    found: dict[str, Figures] = {}
    runs: dict[str, running.Run] = {}
    columns = _COLUMNS + _RUN_COLUMNS * options.run
    _print_row("network", *columns)
    print("|---|" + "--:|" * len(columns))
    for name in options.names:
        graph, feed = files.load(name)
        bound = record[name].bound if options.without and name in record else None
        found[name] = figures.measure(graph, options.without, bound)
        cells = _cells(found[name])
        if options.run:
            model = nbp.compile(graph, passes=figures.pipeline(options.without), threads=1)
            row = runs[name] = running.compare(name, model, feed, options.openvino)
            cells += [f"{row.ratio:.2f}", f"{row.error:.0e}"]
        _print_row(name, *cells)
    differences = _differences(found, record)
    inaccurate = [
        f"{name}: an error of {row.error:.1e}"
        for name, row in runs.items()
        if row.error > (NETWORKS[name].tolerance if name in NETWORKS else accuracy.LIMIT)
    ]
    print(f"\n{_summary(found, runs)}\n\n{len(differences)} differ from the record.")
    print(*differences, *inaccurate, sep="\n")
    if options.record:
        record |= found
        figures.write_record({name: record[name] for name in NETWORKS if name in record})
    expects_differences = options.record or options.without
    return int(bool(inaccurate or (differences and not expects_differences)))


if __name__ == "__main__":
    sys.exit(main())
