"""Defaults, branches and loops mean what they mean to ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import nbpasses as nbp
from tests.formats.onnx.models import floats, model_from
from tests.formats.onnx.node_cases import compiled
from tests.formats.onnx.test_control import BY_RATE, MATRICES
from tests.formats.onnx.test_overrides import DEFAULTS, GIVEN, OTHERS

DEFAULT_CONDITION = """
    g (float[3] x, bool negate, float[3] shift) => (float[3] y) {
        y = If(negate) <then_branch = t () => (float[3] r) { r = Sub(shift, x) },
                        else_branch = e () => (float[3] r) { r = Add(shift, x) }>
    }
"""
SCAN = """
    g (float[4] start, float[4, n] x) => (float[4] last, float[4, n] y, float[n, 4] z) {
        last, y, z = Scan(start, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [1, 0],
            body = b (float[4] s, float[4] row) => (float[4] t, float[4] u, float[4] v) {
                t = Max(s, row)  u = Identity(t)  v = Sub(s, row)
            }>
    }
"""
UNTIL = """
    g (float x, float stop) => (float last, float[k] all) <bool yes = {1}, float one = {1}> {
        last, all = Loop("", yes, x) <
            body = b (int64 i, bool c, float s) => (bool again, float t, float u) {
                t = Add(s, one)  u = Mul(t, t)  again = Less(t, stop)
            }>
    }
"""
YES, NO, BRANCHING = np.array(True), np.array(False), {"negate": True, "shift": floats(3)}
CASES = {
    "defaults, none fed": (DEFAULTS, GIVEN, {"x": floats(2, 40)}),
    "defaults, all fed": (DEFAULTS, GIVEN, {"x": floats(2, 40)} | OTHERS),
    "a default condition": (DEFAULT_CONDITION, BRANCHING, {"x": floats(3, seed=1), "negate": NO}),
    "a default in a branch": (DEFAULT_CONDITION, BRANCHING, {"x": floats(3), "shift": -floats(3)}),
    "other branches": (BY_RATE.format(n="n"), MATRICES, {"x": floats(1, 6), "p": NO, "q": YES}),
    "a long scan": (SCAN, {}, {"start": floats(4), "x": floats(4, 700)}),
    "a loop until": (UNTIL, {}, {"x": np.float32(-3), "stop": np.float32(600)}),
}


@pytest.mark.parametrize("run", [nbp.interpret, compiled])
@pytest.mark.parametrize("case", CASES)
def test_the_same_results(case, run):
    text, weights, feeds = CASES[case]
    model, feeds = model_from(text, **weights), {k: np.asarray(v) for k, v in feeds.items()}
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for result, wanted in zip(run(nbp.load(model), feeds).values(), expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-4, strict=True)


def test_the_weights_of_old_files_are_no_defaults():
    model = model_from("g (float[3] x, float[3] w) => (y) { y = Add(x, w) }", 8, w=floats(3))
    model.ir_version = 3
    assert not onnxruntime.InferenceSession(
        model.SerializeToString()
    ).get_overridable_initializers()
    with pytest.raises(nbp.InputError):
        nbp.interpret(nbp.load(model), {"x": floats(3), "w": floats(3)})
