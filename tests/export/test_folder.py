"""What an export does to the folder that it is given."""

from pathlib import Path

import pytest

import nbpasses as nbp
from nbpasses.program.export import linker
from tests.export.tools import embedder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def other():
    return nbp.compile(embedder(seed=1), threads=3)


def test_the_same_model_gives_the_same_files(model, original, tmp_path):
    again = contents(model.export(tmp_path / "net"))
    assert again == {name: (original / name).read_bytes() for name in again}
    assert again.keys() == {"libnet.so", "net.h", "net.weights", "example.c", "__init__.py"}


def test_a_failure_leaves_the_earlier_export(other, folder, tmp_path, monkeypatch):
    before = contents(folder)
    monkeypatch.setattr(linker, "_C_LIBRARY", {})
    for place in (folder, tmp_path / "new"):
        with pytest.raises(nbp.FormatError, match=r"cannot export to .* undefined symbol"):
            other.export(place)
    assert contents(folder) == before and not (tmp_path / "new").exists()


def test_so_does_an_interrupt_between_two_files(other, folder, monkeypatch):
    (folder / "libnet.so").unlink()
    before, replace = contents(folder), Path.replace

    def interrupted(source, target):
        if target == folder / "net.h" and source.parent.name != "earlier":
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        other.export(folder)
    assert contents(folder) == before


def test_the_users_files_and_edited_example_stay(other, folder):
    (folder / "main.c").write_text("mine")
    (folder / "example.c").write_text("// Mine too.\n" + (folder / "example.c").read_text())
    before = contents(folder)
    after = contents(other.export(folder))
    changed = {name for name in after if after[name] != before[name]}
    assert changed == {"libnet.so", "net.weights", "__init__.py"}


@pytest.mark.parametrize("name", ["__init__.py", "net.h", "libnet.so", "net.weights"])
def test_a_file_that_no_export_wrote_is_not_replaced(other, tmp_path, name):
    (folder := tmp_path / "net").mkdir()
    (folder / name).write_text("mine")
    with pytest.raises(nbp.FormatError, match=f"its {name} is not as an export left it"):
        other.export(folder)
    assert contents(folder) == {name: b"mine"}
