import pytest

import nbpasses as nbp
from nbpasses import cli
from nbpasses.units import format_bytes


@pytest.fixture
def folder(tmp_path, monkeypatch):
    nbp.save(nbp.zoo.teaching("side"), tmp_path / "net.pdmodel")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("shape", ["x=1x3x16x24", "1,3,16,24", "x = (1, 3, 16, 24)", "x=1×3×16×24"])
def test_report(folder, shape, capsys):
    assert cli.main(["report", "net.pdmodel", "--shape", shape]) == 0
    plan = nbp.compile(nbp.load("net.pdmodel", {"x": (1, 3, 16, 24)})).plan
    assert capsys.readouterr().out == "net-report.html\n"
    assert format_bytes(plan.arena_bytes) in (folder / "net-report.html").read_text(
        encoding="utf-8"
    )


def test_report_without_shapes_says_what_is_missing(folder, capsys):
    assert cli.main(["report", "net.pdmodel", "-o", "open.html"]) == 0
    assert "--shape x=" in capsys.readouterr().err
    assert "No plan" in (folder / "open.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.onnx"], "absent.onnx"),
        (["net.pdmodel", "--shape", "image=1x3x8x8"], "the inputs are x"),
        (["net.pdmodel", "--shape", "x=1x3x8x8.5"], "not a shape"),
        (["net.pdmodel", "--shape", "x=1x3x8x8", "--budget", "1B"], "no plan fits"),
        (["net.pdmodel", "--shape", "x=1x3x8x8", "-o", "net.pdmodel"], ".html"),
    ],
)
def test_a_mistake_is_one_message(folder, arguments, message, capsys):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert cli.main(["report", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_lab_overwrites_nothing(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(cli.os, "execv", lambda program, command: started.append(command))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "01-tour.ipynb").write_text("mine")
    assert cli.main(["lab", str(tmp_path), "--no-browser"]) == 0
    assert (tmp_path / "01-tour.ipynb").read_text() == "mine"
    assert len(list(tmp_path.glob("*.ipynb"))) == len(cli.tutorials()) >= 8
    assert started[0][-3:] == ["jupyterlab", "01-tour.ipynb", "--no-browser"]


def test_lab_does_not_take_an_options_value_for_the_folder(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(cli.os, "execv", lambda program, command: started.append(command))
    monkeypatch.chdir(tmp_path)
    assert cli.main(["lab", "--port", "8890"]) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["nbpasses-tutorials"]
    assert started[0][-2:] == ["--port", "8890"]
