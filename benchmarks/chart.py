"""An SVG chart of the arena, the whole process and the time against the best peer.

It has no background, and its colours are mid-tones that read on light and dark pages alike.
"""

from html import escape

from benchmarks.measure import Blank, Measurement
from benchmarks.suites import Case
from benchmarks.tables import MIB, Comparison, Results, compare, rounded

_OURS, _PEER, _INK = "#2f81f7", "#8b949e", "#768390"
_LABELS, _PANEL, _LONGEST_BAR = 110, 340, 140
_ARENA_PANEL, _LONGEST_ARENA = 190, 100
_TOP, _ROW, _BAR = 52, 38, 13


def chart(results: Results) -> str:
    memory, time = compare(results, "added"), compare(results, "seconds")
    parts = []
    for row, case in enumerate(memory):
        top = _TOP + row * _ROW
        parts.append(_text(0, top + 11, case.model, 'font-weight="600" font-size="13"'))
        parts.append(_text(0, top + 25, "×".join(map(str, case.shape)), 'font-size="11"'))
    parts += _arena_panel(_LABELS, [results[case]["nbpasses"] for case in memory])
    left = _LABELS + _ARENA_PANEL
    parts += _panel(left, "Whole process", "peak memory added", memory, "MiB", 1 / MIB)
    parts += _panel(left + _PANEL, "Time", "median run", time, "ms", 1000)
    width, height = left + 2 * _PANEL, _TOP + len(memory) * _ROW
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" '
        f'font-size="12" fill="{_INK}" role="img">'
    )
    title = "<title>Our arena, and our memory and time against the best other runtime</title>"
    return "\n".join([opening, title, *parts, "</svg>\n"])


def _arena_panel(left: int, ours: list[Measurement | Blank]) -> list[str]:
    """One bar for each case, all to one scale."""
    arenas = [(each.arena or 0) / MIB for each in ours if isinstance(each, Measurement)]
    parts = _heading(left, "Arena", "all intermediates, to one scale")
    for row, arena in enumerate(arenas):
        length = max(1, _LONGEST_ARENA * arena / (max(arenas) or 1))
        parts.append(_bar(left, _TOP + row * _ROW, length, _OURS, f"{rounded(arena)} MiB", _OURS))
    return parts


def _heading(left: int, title: str, note: str) -> list[str]:
    return [
        _text(left, 16, title, 'font-weight="600" font-size="15"'),
        _text(left, 34, note, 'font-size="11"'),
    ]


def _panel(
    left: int, title: str, note: str, comparisons: dict[Case, Comparison], unit: str, scale: float
) -> list[str]:
    """Pairs of bars, scaled so that the longer of every pair has the same length."""
    parts = _heading(left, title, f"{note}, against the best peer; less is better")
    for row, each in enumerate(comparisons.values()):
        top = _TOP + row * _ROW
        peer_length = _LONGEST_BAR / max(1, each.ratio)
        ours = f"{rounded(each.ours * scale)} {unit} nbpasses ({each.ratio:.2f}×)"
        peer = f"{rounded(each.best * scale)} {unit} {each.peer}"
        parts.append(_bar(left, top, peer_length * each.ratio, _OURS, ours, _OURS))
        parts.append(_bar(left, top + _BAR + 2, peer_length, _PEER, peer, _INK))
    return parts


def _bar(left: float, top: float, length: float, colour: str, label: str, ink: str) -> str:
    bar = (
        f'<rect x="{left}" y="{top}" width="{length:.1f}" height="{_BAR}" rx="2" fill="{colour}"/>'
    )
    return bar + _text(left + length + 6, top + _BAR - 2, label, f'fill="{ink}"')


def _text(x: float, y: float, content: str, attributes: str) -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(content)}</text>'
