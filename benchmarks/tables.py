"""Measurements as Markdown tables."""

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from benchmarks import inputs
from benchmarks.measure import OURS, Blank, Measurement
from benchmarks.suites import Case

Results = Mapping[Case, Mapping[str, Measurement | Blank]]

MIB = 2**20
NAMES = {
    "nbpasses": "nbpasses",
    "export": "export",
    "ncnn": "ncnn",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "paddle": "Paddle",
}
_COMPARED = {
    "seconds": "time",
    "added": "added memory",
    "first_answer_seconds": "first answer",
}


@dataclass(frozen=True)
class Comparison:
    """One figure of nbpasses beside that of the peer that does best on it."""

    ours: float
    best: float
    peer: str

    @property
    def ratio(self) -> float:
        return self.ours / self.best


def compare(results: Results, field: str, subject: str = "nbpasses") -> dict[Case, Comparison]:
    """`field` against the best peer, for each case that `subject` and some peer both ran.

    A peer whose answer is wrong sets no standard.
    """
    comparisons = {}
    for case, outcomes in results.items():
        figures = {
            engine: getattr(each, field)
            for engine, each in outcomes.items()
            if isinstance(each, Measurement)
            and (engine == subject or (engine not in OURS and each.is_right))
        }
        ours = figures.pop(subject, None)
        if ours is not None and figures:
            peer = min(figures, key=figures.__getitem__)
            comparisons[case] = Comparison(ours, figures[peer], NAMES[peer])
    return comparisons


def process_table(results: Results) -> str:
    """What each engine adds to the process, and how much of ours the footprint explains."""
    engines = list(next(iter(results.values())))
    if "nbpasses" not in engines:
        return ""
    peers = [engine for engine in engines if engine != "nbpasses"]
    header = ["MiB", "arena", "weights", "footprint", "added − footprint", "added: nbpasses"]
    rows = []
    for case, outcomes in results.items():
        ours = outcomes["nbpasses"]
        assert isinstance(ours, Measurement) and ours.footprint is not None
        sizes = [ours.arena, ours.weights, ours.footprint, ours.added - ours.footprint, ours.added]
        sizes += [
            each.added if isinstance(each := outcomes[peer], Measurement) else None
            for peer in peers
        ]
        rows.append([str(case), *("" if size is None else rounded(size / MIB) for size in sizes)])
    return markdown([*header, *(NAMES[peer] for peer in peers)], rows, text_columns=1)


def figures_table(results: Results) -> str:
    def figures(each: Measurement | Blank) -> list[str]:
        if isinstance(each, Blank):
            return [""] * 4
        return [
            rounded(1000 * each.seconds),
            rounded(each.added / MIB),
            f"{each.first_answer_seconds:.3f}",
            f"{each.error:.0e}" + ("" if each.is_right else " **wrong**"),
        ]

    header = ["model and input", "engine", "time, ms", "added, MiB", "first answer, s", "error"]
    rows = [
        ["" if position else str(case), NAMES[engine], *figures(each)]
        for case, outcomes in results.items()
        for position, (engine, each) in enumerate(outcomes.items())
    ]
    return markdown(header, rows, text_columns=2)


def blanks_list(results: Results) -> str:
    return "\n".join(
        f"- {NAMES[engine]} is blank for {case}: {each.reason}"
        for case, outcomes in results.items()
        for engine, each in outcomes.items()
        if isinstance(each, Blank)
    )


def ratios_table(results: Results, subject: str = "nbpasses") -> str:
    """`subject` divided by the best peer in each column; empty if there is nothing to compare."""
    columns = [compare(results, field, subject) for field in _COMPARED]
    cases = list(columns[0])
    if not cases:
        return ""

    def means(label: str, chosen: list[Case]) -> list[str]:
        ratios = ([column[case].ratio for case in chosen] for column in columns)
        return [f"**{label}**", *(f"**{statistics.geometric_mean(each):.2f}**" for each in ratios)]

    rows = [[str(case), *(f"{column[case].ratio:.2f}" for column in columns)] for case in cases]
    rows.append(means("geometric mean", cases))
    usual = [case for case in cases if case.shape == inputs.usual_shape(case.model)]
    if len(cases) / 2 < len(usual) < len(cases):
        rows.append(means("the same, each model at its usual input", usual))
    return markdown([f"{subject} / best peer", *_COMPARED.values()], rows, text_columns=1)


def rounded(number: float) -> str:
    """About three significant digits, never in exponent form."""
    decimals = 2 if number < 10 else 1 if number < 100 else 0
    return f"{number:,.{decimals}f}"


def markdown(header: list[str], rows: Iterable[list[str]], text_columns: int) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])
