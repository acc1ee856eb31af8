import pytest

from benchmarks.survey import figures
from benchmarks.survey.__main__ import main
from benchmarks.survey.manifest import NETWORKS

QUICK = ["unet", "crnn", "mlp_mixer", "tasnet", "ocr_cls"]


@pytest.fixture
def doubled_unet(tmp_path, monkeypatch):
    """A private record in which one arena is wrong. Gives the true one."""
    record = figures.read_record()
    monkeypatch.setattr(figures, "RECORD", tmp_path / "recorded.json")
    figures.write_record(record | {"unet": record["unet"]._replace(arena=2 * record["unet"].arena)})
    return record


def test_every_network_is_recorded():
    assert list(figures.read_record()) == list(NETWORKS)


def test_plans_are_as_recorded():
    assert main(QUICK) == 0


def test_a_difference_fails_and_is_named(doubled_unet, capsys):
    assert main(["unet"]) == 1
    assert f"unet: arena {2 * doubled_unet['unet'].arena:,} to" in capsys.readouterr().out


def test_recording_one_network_keeps_the_others(doubled_unet):
    assert main(["unet", "--record"]) == 0
    assert figures.read_record() == doubled_unet


def test_leaving_a_pass_out_shows_what_it_earns(capsys):
    assert main(["unet", "--without", "stream_pass"]) == 0
    assert "unet: arena" in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    [["no_such"], ["missing.onnx"], ["--without", "typo"], ["--record", "--without", "view_pass"]],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
