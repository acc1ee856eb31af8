"""Each threshold in `nbpasses/tuning` says why it has its value, and something reads it."""

import ast
from pathlib import Path

import pytest

import nbpasses

PACKAGE = Path(nbpasses.__file__).parent
MODULES = sorted((PACKAGE / "tuning").glob("[!_]*.py"))


def constants(source):
    """Each module-level name, with the line on which it is assigned."""
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    yield node.id, statement.lineno


def unexplained(source):
    above = ["", "", *source.splitlines()]
    return [
        name
        for name, line in constants(source)
        if not above[line].startswith("#") or above[line].startswith("# --")
    ]


def names_read(source, module):
    """The constants of one tuning module that the source reads, however it imports them."""
    nodes, bound = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            bound |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
    paths = {bound.get(node.id, "") for node in nodes if isinstance(node, ast.Name)}
    paths |= {
        f"{bound.get(node.value.id)}.{node.attr}"
        for node in nodes
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
    }
    prefix = f"nbpasses.tuning.{module}."
    return {path.removeprefix(prefix) for path in paths if path.startswith(prefix)}


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.stem)
def test_each_threshold_has_its_reason_above_it(path):
    assert unexplained(path.read_text("utf-8")) == []


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.stem)
def test_each_threshold_is_used(path):
    defined = {name for name, _ in constants(path.read_text("utf-8"))}
    sources = (file.read_text("utf-8") for file in PACKAGE.rglob("*.py"))
    used = set().union(*(names_read(text, path.stem) for text in sources if "tuning" in text))
    assert defined
    assert defined - used == set()


def test_a_heading_or_a_neighbours_comment_is_no_reason():
    source = "FIRST = 1\n# Why.\nGOOD = 2\nNEXT = 3\n# --- Heading ---\nLAST: int = 4\n"
    assert unexplained(source) == ["FIRST", "NEXT", "LAST"]


def test_an_import_alone_or_another_modules_name_is_no_use():
    source = (
        "from nbpasses.tuning import planner as tuning, kernels\n"
        "from nbpasses.tuning.planner import IMPORTED, READ\n"
        "print(READ, tuning.ALSO_READ, kernels.OTHER)"
    )
    assert names_read(source, "planner") == {"READ", "ALSO_READ"}
