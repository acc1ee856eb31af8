"""Reports: what they are made from, and where they are written."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol, runtime_checkable

from nbpasses.errors import FormatError, InputError
from nbpasses.formats.files import PathLike, blaming, user_path
from nbpasses.ir import Graph
from nbpasses.memory.budgets import Budgets
from nbpasses.reference.feeds import as_run
from nbpasses.render.page import Findings, page_html
from nbpasses.render.plan import plan_or_obstacle
from nbpasses.render.worth import measure
from nbpasses.rewrite import DfgPassManager, PassLike
from nbpasses.runtime.compiler import thread_count


@runtime_checkable
class HasFindings(Protocol):
    """An explorer, which lies in a layer above this one."""

    def findings(self) -> Findings: ...


def report(
    graph: Graph | HasFindings,
    path: PathLike | None = None,
    *,
    passes: Iterable[PassLike] | None = None,
    budget: int | str | None = None,
    total_budget: int | str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the plan of a graph, or what an explorer shows now, to an HTML file. Gives its path.

    With no `path` it is NAME-report.html, numbered if that is taken. A file with other contents is
    replaced only with `overwrite`. Nothing is run, and the file holds no weights.
    """
    target = None if path is None else user_path(path)
    if target is not None and target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report's file must end in .html, which {target} does not")
    findings = _findings(graph, passes, Budgets.parse(budget, total_budget), threads)
    page = page_html(findings).encode(errors="replace")
    if target is None:
        stem = re.sub(r"[^\w.-]+", "_", findings.graph.name).strip("._-")[:60] or "graph"
        suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        names = (Path(f"{stem}-report{suffix}.html") for suffix in suffixes)
        return next(name for name in names if _written(name, page, overwrite))
    if not _written(target, page, overwrite):
        raise FormatError(
            f"cannot write {target}: another file has that name. Choose a new name, or replace it "
            "with `overwrite=True` (`--overwrite` on the command line)"
        )
    return target


def _findings(
    graph: Graph | HasFindings,
    passes: Iterable[PassLike] | None,
    budgets: Budgets,
    threads: int | None,
) -> Findings:
    if isinstance(graph, HasFindings):
        if budgets or passes is not None or threads is not None:
            raise InputError(
                "a report of an explorer has that explorer's passes, budgets and threads: "
                "change them there, or give the graph in its place"
            )
        return graph.findings()
    if not isinstance(graph, Graph):
        raise InputError(
            f"a report is made from a Graph or an explorer, not a {type(graph).__name__}: "
            "give what `nbp.load` or `nbp.explore` returns"
        )
    graph, threads = as_run(graph, {}), thread_count(threads)
    result = DfgPassManager(passes).run(graph)
    plan, obstacle = plan_or_obstacle(result.graph, budgets, threads)
    without = {}
    for step in reversed(result.steps if plan else []):
        if step.changed:
            others = [other.pass_ for other in result if other.name != step.name]
            without[step.name], _ = measure(graph, others, budgets, threads)
    return Findings(graph, result, plan, obstacle, budgets, threads, without)


def _written(path: Path, page: bytes, overwrite: bool) -> bool:
    """False if something else is there, and stays."""
    with blaming(path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("wb" if overwrite else "xb") as file:
                file.write(page)
        except FileExistsError:
            return path.is_file() and path.stat().st_size == len(page) and path.read_bytes() == page
    return True
