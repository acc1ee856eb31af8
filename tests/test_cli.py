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
    assert "--shape x=1x3x224x224" in capsys.readouterr().err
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


def test_a_report_replaces_no_other(folder, capsys):
    whole = ["report", "net.pdmodel", "--shape", "1x3x16x16"]
    assert cli.main(whole) == cli.main(whole) == cli.main(whole[:2]) == 0
    assert capsys.readouterr().out.split() == [*["net-report.html"] * 2, "net-report-2.html"]
    first = folder / "net-report.html"
    before = first.read_bytes()
    assert cli.main([*whole[:2], "-o", first.name]) == 1
    assert "--overwrite" in capsys.readouterr().err and first.read_bytes() == before
    assert cli.main([*whole[:2], "-o", first.name, "--overwrite"]) == 0
    assert b"No plan" in first.read_bytes()


def test_inputs_that_share_dimensions_are_asked_for_together(folder, monkeypatch, capsys):
    b = nbp.GraphBuilder("tokens")
    ids, mask = (b.input(name, ("batch", "length")) for name in ("ids", "mask"))
    graph = b.build(y=b.softmax(ids * mask) + 1)
    monkeypatch.setattr(nbp, "load", lambda path: graph)
    assert cli.main(["report", "tokens"]) == 0
    advice = capsys.readouterr().err.partition("as in: ")[2].split()
    assert sorted(advice) == ["--shape", "--shape", "batch=1", "length=128"]
    assert cli.main(["report", "tokens", *advice]) == 0
    assert not capsys.readouterr().err


def test_missing_weights_are_mentioned(folder, capsys):
    (folder / "net.pdiparams").unlink()
    assert cli.main(["report", "net.pdmodel", "--shape", "1x3x16x16"]) == 0
    assert "net.pdiparams is missing" in capsys.readouterr().err
