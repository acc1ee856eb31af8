"""Measurements as Markdown tables."""

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from benchmarks import accuracy, inputs
from benchmarks.measure import Measurement
from benchmarks.suites import Case

Results = Mapping[Case, Mapping[str, Measurement]]

MIB = 2**20
NAMES = {
    "nbpasses": "nbpasses",
    "openvino": "OpenVINO",
    "onnxruntime": "ONNX Runtime",
    "paddle": "Paddle",
}
_COMPARED = {
    "seconds": "time",
    "growth": "resident growth",
    "peak": "process peak",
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


def compare(results: Results, field: str) -> dict[Case, Comparison]:
    """`field` against the best peer, for each case that nbpasses and some peer both ran."""
    comparisons = {}
    for case, measurements in results.items():
        figures = {engine: getattr(each, field) for engine, each in measurements.items()}
        ours = figures.pop("nbpasses", None)
        if ours is not None and figures:
            peer = min(figures, key=figures.__getitem__)
            comparisons[case] = Comparison(ours, figures[peer], NAMES[peer])
    return comparisons


def figures_table(results: Results) -> str:
    header = ["model and input", "engine", "time, ms", "arena, MiB", "resident growth, MiB"]
    header += ["process peak, MiB", "first answer, s", "error"]
    rows = [
        [
            "" if position else str(case),
            NAMES[engine],
            rounded(1000 * each.seconds),
            "" if each.arena is None else rounded(each.arena / MIB),
            rounded(each.growth / MIB),
            rounded(each.peak / MIB),
            f"{each.first_answer_seconds:.2f}",
            f"{each.error:.0e}" + ("" if each.error < accuracy.LIMIT else " **wrong**"),
        ]
        for case, measurements in results.items()
        for position, (engine, each) in enumerate(measurements.items())
    ]
    return _markdown(header, rows, text_columns=2)


def ratios_table(results: Results) -> str:
    """nbpasses divided by the best peer in each column; empty if there is nothing to compare."""
    columns = [compare(results, field) for field in _COMPARED]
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
    return _markdown(["nbpasses / best peer", *_COMPARED.values()], rows, text_columns=1)


def rounded(number: float) -> str:
    """About three significant digits, never in exponent form."""
    decimals = 2 if number < 10 else 1 if number < 100 else 0
    return f"{number:,.{decimals}f}"


def _markdown(header: list[str], rows: Iterable[list[str]], text_columns: int) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])
