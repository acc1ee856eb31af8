"""Real Paddle models through `nbp.compile`, against Paddle with its optimisations off."""

import functools

import pytest

import nbpasses as nbp
from benchmarks import accuracy, engines, inputs, models
from nbpasses.passes import DEFAULT_PIPELINE

SHAPES = {
    "det": [(1, 3, 96, 160), (2, 3, 128, 64)],
    "rec": [(1, 3, 48, 120), (2, 3, 48, 72)],
    "cls": [(1, 3, 48, 192), (3, 3, 48, 100)],
    "inception_v3": [(1, 3, 107, 107), (2, 3, 91, 120)],
    "shufflenet_v2": [(1, 3, 224, 224), (2, 3, 224, 224)],  # Its file fixes the image's size.
}
NAMES = models.OCR + models.VISION


@functools.cache
def samples(name, form="pdmodel"):
    oracle = engines.oracle(models.path(name, form))
    feeds = [inputs.make(name, s) for s in SHAPES.get(name, [(1, 3, 64, 64), (2, 3, 75, 110)])]
    return [(feed, oracle(feed)) for feed in feeds]


def error(name, passes, sample, form="pdmodel"):
    feed, expected = sample
    graph = nbp.load(models.path(name, form).parent, shapes=inputs.shapes(feed))
    return accuracy.error(nbp.compile(graph, passes, threads=1).run(feed), expected)


@pytest.mark.parametrize("name", NAMES)
def test_a_model_matches_paddle_whichever_passes_run(name):
    for sample in samples(name):
        assert error(name, None, sample) < accuracy.LIMIT
        assert error(name, [], sample) < accuracy.LIMIT
    # Leaving out a pass that changes nothing here would only repeat the first check.
    graph = nbp.load(models.path(name), shapes=inputs.shapes(samples(name)[0][0]))
    active = [step.name for step in nbp.DfgPassManager().run(graph) if step.changed]
    assert len(active) > 5
    errors = {
        left_out: error(name, [p for p in DEFAULT_PIPELINE if p != left_out], samples(name)[0])
        for left_out in active
    }
    assert not {left_out: e for left_out, e in errors.items() if not e < accuracy.LIMIT}


@pytest.mark.parametrize("name", models.VISION)
def test_a_pir_model_matches_paddle(name):
    model = nbp.compile(nbp.load(models.path(name, "pir")), threads=1)
    for feed, expected in samples(name, "pir"):
        assert accuracy.error(model.run(feed), expected) < accuracy.LIMIT


@pytest.mark.parametrize("name", NAMES)
def test_paddle_runs_a_saved_model_at_any_shape(name, tmp_path):
    result = nbp.DfgPassManager([*DEFAULT_PIPELINE, "graph_to_program_pass"]).run(
        nbp.load(models.path(name))
    )
    saved = nbp.save(result.graph, tmp_path / "saved")
    renamed = result.program.save(tmp_path / "renamed")
    assert len(result.program.used_names) < len(nbp.Program.load(saved).used_names)
    for path, optimize in ((saved, False), (saved, True), (renamed, False)):
        run = engines.paddle(path, optimize=optimize)
        for feed, expected in samples(name):
            assert accuracy.error(run(feed), expected) < accuracy.LIMIT


@pytest.mark.parametrize("name", ["det", "rec", "minilm"])
def test_paddle_runs_a_model_that_came_from_onnx(name, tmp_path):
    path, feed = models.path(name, "onnx"), inputs.make(name, SHAPES.get(name, [(2, 9)])[0])
    saved = nbp.save(nbp.DfgPassManager().run(nbp.load(path)).graph, tmp_path)
    expected = engines.oracle(path)(feed)
    for optimize in (False, True):
        actual = engines.paddle(saved, optimize=optimize)(feed)
        assert accuracy.error(actual, expected) < accuracy.LIMIT


@pytest.mark.parametrize("name", models.OCR)
def test_an_untouched_program_is_saved_byte_for_byte(name, tmp_path):
    path = models.path(name)
    saved = nbp.Program.load(path).save(tmp_path)
    for suffix in (".pdmodel", ".pdiparams"):
        assert saved.with_suffix(suffix).read_bytes() == path.with_suffix(suffix).read_bytes()
