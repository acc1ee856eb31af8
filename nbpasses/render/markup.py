"""HTML and SVG from parts. Whatever is not `Markup` is escaped, so names stay text.

An untrusted notebook keeps only tables, `<details>`, images and inline styles, so the helpers here
use nothing else, and take their colours from the page.
"""

import html
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from nbpasses.analysis.gaps import Gaps
from nbpasses.ir import Shape

ROW_LIMIT = 40
_LONGEST_PATH = 300
MUTED = "opacity:0.7"
_RULE = "border-bottom:1px solid rgba(128,128,128,0.25)"
_CELL = f"padding:3px 10px 3px 0;vertical-align:top;{_RULE}"


def tag(element: str, /, *children: object, **attributes: Any) -> Markup:
    """`class_` is `class` and `data_key` is `data-key`. None is left out; lists are joined."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_attribute(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    if element in ("img", "meta"):
        return Markup(f"<{element}{written}>")
    return Markup(f"<{element}{written}>{_joined(children)}</{element}>")


def _attribute(value: object) -> str:
    return f"{round(value, 1):g}" if isinstance(value, float) else _escaped(value)


def join(parts: Iterable[object]) -> Markup:
    return Markup(_joined(parts))


def _joined(parts: Iterable[object]) -> str:
    return "".join(
        [_joined(p) if isinstance(p, list) else _escaped(p) for p in parts if p is not None]
    )


def _escaped(part: object) -> str:
    """Most of a display's time would go into wrapping each part as `Markup`."""
    return part if isinstance(part, Markup) else html.escape(str(part))


@lru_cache(maxsize=4096)
def clip(text: str, length: int = 200) -> str:
    """At most `length` printable characters: both ends of a name, or a path's telling parts."""
    if len(text) > length and text.startswith("/"):
        text = _shortened_path(text, length)
    if len(text) > length:
        text = f"{text[: (length - 1) // 2]}…{text[len(text) - length // 2 :]}"
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "\ufffd" for character in text)


def _shortened_path(path: str, length: int) -> str:
    """Like layers differ in their numbers, so the folders with none go first, from the left."""
    *folders, last = path[-_LONGEST_PATH:].split("/")
    unnumbered_first = sorted(range(len(folders)), key=lambda at: _has_digit(folders[at]))
    for index in unnumbered_first:
        folder, folders[index] = folders[index], "…"
        if (room := length - len(_path_of(folders, last))) >= 0:
            folders[index] = folder[: room - 2] + "…" if room > 7 else "…"
            break
    return _path_of(folders, last)


def _path_of(folders: Sequence[str], last: str) -> str:
    return re.sub("(…/)+", "…/", "/".join([*folders, last]))


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def shape_text(shape: Shape | None) -> str:
    return "any shape" if shape is None else "×".join(map(str, shape)) or "scalar"


def code(text: str, length: int = 80) -> Markup:
    shown = clip(text, length)
    whole = clip(text, 400) if len(text) > length else None
    return tag("span", shown, style="font-family:monospace", title=whole)


class Name(NamedTuple):
    """A table's cell: a name, cut no shorter than tells it from the others of its column."""

    text: str
    length: int = 36
    remark: str = ""


def _with_names_apart(column: Sequence[object]) -> list[object]:
    names = {cell.text for cell in column if isinstance(cell, Name)}
    length = max((cell.length for cell in column if isinstance(cell, Name)), default=0)
    while length < 160 and len({clip(name, length) for name in names}) < len(names):
        length += 8
    return [_name_cell(cell, length) if isinstance(cell, Name) else cell for cell in column]


def _name_cell(name: Name, length: int) -> Markup:
    remark = tag("span", name.remark, style=f"display:inline-block;{MUTED}")
    return wrapping(code(name.text, length), [" ", remark] if name.remark else None)


def wrapping(*names: object) -> Markup:
    """In a narrow column these break anywhere, but to no fewer than a dozen letters a line."""
    style = "min-width:7.5em;max-width:30em;white-space:normal;overflow-wrap:anywhere"
    return tag("div", *names, style=style)


def note(*parts: object) -> Markup:
    return tag("div", *parts, style=f"margin:4px 0;{MUTED}")


def prose(text: str) -> Markup:
    """A message in which names stand between backticks."""
    parts = clip(text, 1000).split("`")
    return join(
        code(part, 48 if part.startswith("/") else 160) if index % 2 else part
        for index, part in enumerate(parts)
    )


def heading(text: str) -> Markup:
    return tag("div", tag("b", text), style="margin:10px 0 2px 0")


def cautions(gaps: Gaps) -> Markup:
    style = "margin:6px 0;padding:4px 10px;border-left:3px solid #e09b1b;max-width:840px"
    style += ";background-color:rgba(224,155,27,0.13)"
    return join(tag("div", prose(text), style=style) for text in gaps.notes)


def card(title: str, facts: Sequence[object], *body: object, gaps: Gaps | None = None) -> Markup:
    """The frame of every display: what it is, its main facts, what they lack, then the rest."""
    line = Markup(" · ").join(escape(fact) for fact in facts if fact)
    head = tag("div", tag("b", clip(title, 100)), ": " if line else None, line)
    return framed(head, cautions(gaps) if gaps else None, *body)


def framed(*body: object) -> Markup:
    # The classes keep MathJax away from names that hold dollar signs.
    classes = "tex2jax_ignore mathjax_ignore"
    return tag("div", *body, class_=classes, style="font-size:13px;line-height:1.45")


def columns(*parts: object) -> Markup:
    """Side by side where there is room."""
    style = "display:inline-block;vertical-align:top;max-width:100%;margin:6px 20px 0 0"
    return tag("div", [tag("div", part, style=style) for part in parts if part])


def scrolled(content: object, height: int = 520) -> Markup:
    return tag("div", content, style=f"max-height:{height}px;overflow:auto")


def folded(summary: object, *body: object) -> Markup:
    return tag("details", tag("summary", summary, style="cursor:pointer"), *body)


def listing(lines: Sequence[str], limit: int = 200) -> Markup:
    shown = [clip(line, 240) for line in lines[:limit]]
    if len(lines) > limit:
        shown.append(f"… and {counted(len(lines) - limit, 'more line')}")
    return scrolled(tag("pre", "\n".join(shown), style="font-size:12px;white-space:pre"), 360)


def bar(share: float, width: int = 70) -> Markup:
    size = f"width:{max(1, round(share * width))}px;height:8px"
    return tag("span", style=f"display:inline-block;{size};background-color:#5b8def")


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    total: int | None = None,
    limit: int = ROW_LIMIT,
) -> Markup:
    """A header that starts with `>` is aligned right. `total` counts rows that were not given."""
    kept = list(rows)
    hidden = (total or len(kept)) - len(kept[:limit])
    styles = [
        f"{_CELL};text-align:{'right;white-space:nowrap' if name.startswith('>') else 'left'}"
        for name in header
    ]

    def row(element: str, cells: Sequence[object]) -> Markup:
        pairs = zip(cells, styles, strict=True)
        parts = [tag(element, cell, style=style) for cell, style in pairs]
        return tag("tr", parts, style="background-color:transparent")

    names = [name.removeprefix(">") for name in header]
    head = tag("thead", row("th", names), style="border:0") if any(names) else None
    shown = zip(*map(_with_names_apart, zip(*kept[:limit], strict=True)), strict=True)
    body = tag("tbody", [row("td", cells) for cells in shown])
    style = "border-collapse:collapse;margin:2px 0 6px 0;font-size:12px;table-layout:auto"
    more = note(f"… and {hidden:,} more") if hidden > 0 else None
    return join([tag("table", head, body, style=style), more])


def properties(rows: Iterable[tuple[str, object]]) -> Markup:
    return table(["", ""], [(tag("span", key, style=MUTED), value) for key, value in rows])
