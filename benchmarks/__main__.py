"""Compare nbpasses with ncnn, ONNX Runtime, OpenVINO and Paddle, and print Markdown tables.

Needs Linux, an idle machine, the `peers` and `export` extras and `pip install --no-deps openvino`.
The exit status is 1 if any engine fails or gives a wrong answer. A model that ncnn cannot convert
or run is left blank. `--suite streams` changes the input's size at every call.
"""

import argparse
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from benchmarks import chart, inputs, models, stream_timing, tables
from benchmarks.measure import ENGINES, OURS, Measurement, Settings, WorkerError, measure
from benchmarks.streams import STREAMS
from benchmarks.suites import SUITES, Case

Subject = TypeVar("Subject")
Result = TypeVar("Result")


def shape(text: str) -> tuple[int, ...]:
    return tuple(map(positive, text.split("x")))


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    suites, names = [*SUITES, "streams"], {**models.FORMATS, **STREAMS}
    add("--suite", choices=suites, default="main", help="`cold` empties the kernel cache")
    add("--models", nargs="+", choices=names, metavar="NAME", help="only these models")
    add("--shapes", nargs="+", type=shape, metavar="1x3x640x640", help="for each of --models")
    add("--engines", nargs="+", choices=ENGINES)
    add("--calls", type=positive, help="only the first calls of each stream")
    add("--threads", type=positive, default=Settings.threads)
    add("--rounds", type=positive, default=Settings.rounds, help="turns that each engine takes")
    add("--seconds", type=float, default=Settings.round_seconds, help="the length of one turn")
    add("--chart", type=Path, metavar="FILE.svg", help="also draw memory and time")
    arguments = parser.parse_args()
    if sys.platform != "linux":
        parser.error("memory is read from /proc, so the benchmarks need Linux")
    if arguments.shapes and not arguments.models:
        parser.error("--shapes needs --models")
    if arguments.threads > (cores := len(os.sched_getaffinity(0))):
        parser.error(f"--threads is {arguments.threads}, but this process may use {cores} cores")
    known, engines = (
        (list(STREAMS), stream_timing.ENGINES)
        if arguments.suite == "streams"
        else (list(models.FORMATS), ENGINES)
    )
    arguments.engines = arguments.engines or engines
    for chosen, choices in (arguments.models or (), known), (arguments.engines, engines):
        if not set(chosen) <= set(choices):
            parser.error(f"--suite {arguments.suite} has only {', '.join(choices)}")
    if arguments.suite == "streams" and (arguments.shapes or arguments.chart):
        parser.error("--suite streams takes no --shapes or --chart")
    if arguments.calls and not (
        arguments.suite == "streams" and arguments.calls > stream_timing.WARM_UP
    ):
        parser.error(f"--calls needs --suite streams, and must be over {stream_timing.WARM_UP}")
    for model in arguments.models or ():
        usual = inputs.usual_shape(model)
        if any(len(each) != len(usual) for each in arguments.shapes or ()):
            parser.error(f"--shapes must have {len(usual)} dimensions, as in {Case(model, usual)}")
    return arguments


def chosen_cases(arguments: argparse.Namespace) -> list[Case]:
    suite = SUITES[arguments.suite]
    if not arguments.models:
        return suite
    cases = []
    for model in arguments.models:
        shapes = arguments.shapes or [case.shape for case in suite if case.model == model]
        cases += [Case(model, each) for each in shapes or [inputs.usual_shape(model)]]
    return cases


def conditions(settings: Settings) -> str:
    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    peers = [engine for engine in settings.engines if engine not in OURS]
    facts = [
        processor.strip("\t: ") or os.uname().machine,
        f"threads: {settings.threads}",
        f"kernel cache: {'cold' if settings.cold else 'warm'}",
        *(
            f"{tables.NAMES[peer]} {version('paddlepaddle' if peer == 'paddle' else peer)}"
            for peer in peers
        ),
    ]
    return "; ".join(facts) + "."


def measure_each(
    subjects: Sequence[Subject], measure_one: Callable[[Subject], Mapping[str, Result]]
) -> tuple[dict[Subject, Mapping[str, Result]], list[str]]:
    """Each subject's results by engine, and the failures."""
    results, failures = {}, []
    for number, subject in enumerate(subjects, 1):
        print(f"[{number}/{len(subjects)}] {subject}", file=sys.stderr)
        try:
            results[subject] = measure_one(subject)
        except WorkerError as error:
            print(error, file=sys.stderr)
            failures.append(f"{subject}: not measured, as an engine failed")
            continue
        failures += [
            f"{subject}: {engine} is off by {each.error:.1e}"
            for engine, each in results[subject].items()
            if isinstance(each, Measurement | stream_timing.Timing) and not each.is_right
        ]
    return results, failures


def run_streams(arguments: argparse.Namespace, settings: Settings) -> list[str]:
    """Print the tables, and give the failures."""
    options = settings.engines, settings.threads, arguments.calls or sys.maxsize
    names = arguments.models or list(STREAMS)
    results, failures = measure_each(names, lambda name: stream_timing.measure(name, *options))
    if results:
        sections = stream_timing.means_table(results), stream_timing.calls_table(results)
        print(conditions(settings), *sections, sep="\n\n")
    return failures


def run_cases(arguments: argparse.Namespace, settings: Settings) -> list[str]:
    """Print the tables, and give the failures."""
    results, failures = measure_each(chosen_cases(arguments), lambda case: measure(case, settings))
    if results:
        sections = [
            conditions(settings),
            *(tables.ratios_table(results, subject) for subject in OURS),
            tables.process_table(results),
            tables.figures_table(results),
            tables.blanks_list(results),
        ]
        print("\n\n".join(filter(None, sections)))
        if arguments.chart:
            arguments.chart.parent.mkdir(parents=True, exist_ok=True)
            arguments.chart.write_text(chart.chart(results), encoding="utf-8")
    return failures


def main() -> int:
    arguments = parse_arguments()
    cold = arguments.suite == "cold"
    settings = Settings(
        arguments.engines, arguments.threads, arguments.rounds, arguments.seconds, cold
    )
    # The workers inherit these cores, so that no engine can use more than the others.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-settings.threads :])
    failures = (run_streams if arguments.suite == "streams" else run_cases)(arguments, settings)
    for failure in failures:
        print(f"\n**Failed:** {failure}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
