"""The families, the pipeline and the manual agree."""

import re
from pathlib import Path

from nbpasses.passes import DEFAULT_PIPELINE, FAMILIES

MANUAL = Path(__file__).parents[2] / "docs" / "passes.md"


def test_each_family_is_one_run_of_the_pipeline():
    assert tuple(name for names in FAMILIES.values() for name in names) == DEFAULT_PIPELINE


def test_the_manual_has_a_table_for_each_family():
    sections = re.findall(
        r"^### (\w+)\n([^#]*(?:#[^#]+)*)", MANUAL.read_text("utf-8"), re.MULTILINE
    )
    tables = {title: tuple(re.findall(r"\n\| `(\w+_pass)`", text)) for title, text in sections}
    assert {family: tables[family] for family in FAMILIES} == FAMILIES
