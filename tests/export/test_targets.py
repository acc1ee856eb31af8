"""Random graphs and each kind of kernel, through exports for x86 and, under qemu, for Arm.

`python -m tests.export.test_targets FIRST STOP` tries more graphs; `0 0`, each kernel.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.kernels.emit.processor import NAMED
from nbpasses.kernels.emit.target import targeting
from nbpasses.program.build import build_program
from tests.export.tools import assert_same_bits, built, embedder, imported, run_example
from tests.runtime import attention_cases, narrow_cases
from tests.runtime.kernel_cases import CASES, plan_of, prepared
from tests.runtime.other_cpus import narrow_sample, sample
from tests.runtime.test_integers import integers, product, through_a_table
from tests.support.cases import TOLERANCE, any_case
from tests.support.checks import assert_close, assert_same_where_finite, least_arena
from tests.support.open_sizes import _takes_other_sizes, _with_axes

ARM, OLD_ARM, V3 = "aarch64-linux", "armv8.0-linux", "x86-64-v3"


class Runner:
    """One example program for each architecture runs every export."""

    def __init__(self, root):
        self.root, first = root, nbp.compile(embedder())
        x86, arm = (built(first.export(root / each / "net", each), each) for each in (V3, ARM))
        self.commands = {V3: x86, ARM: arm, OLD_ARM: [arm[0], "-cpu", "cortex-a53", *arm[1:]]}

    def __call__(self, model, target, feeds, like, cpu=None):
        return self.again(model.export(self.root / "net", target), model, target, feeds, like, cpu)

    def again(self, folder, model, target, feeds, like, cpu=None):
        if target is None:
            return imported(folder).run(feeds)
        typed = {v.name: np.asarray(feeds[v.name], v.dtype) for v in model.graph.inputs}
        return run_example(self.commands[cpu or target], folder, typed, like)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Runner(tmp_path_factory.mktemp("targets"))


def check_random_graph(run, number, targets):
    """Gives whether it could be exported."""
    case = any_case(number)._replace(dynamic=False)
    graph, feeds = case.graph()
    options = {"passes": case.passes, "threads": case.threads}
    budget = None if case.budget is None else least_arena(graph, feeds, **options)
    model, expected = nbp.compile(graph, budget=budget, **options), nbp.interpret(graph, feeds)
    if model._plans.load(model._plans.first).program.numpy_steps:
        with pytest.raises(nbp.UnsupportedError, match="run in Python"):
            run(model, None, feeds, expected)
        return False
    for target in targets:
        outputs = run(model, target, feeds, expected)
        case.comparison(graph, feeds)(outputs, expected, TOLERANCE)
        if target is None:
            assert_same_bits(outputs, model.run(feeds))
    return True


def check_open_graph(run, number, target):
    """Gives how many sizes it was tried on. The export must take all that the graph does."""
    graph, drawn = any_case(number)._replace(dynamic=False, patch=None).graph()
    shape = drawn["x" if "x" in drawn else "ids"].shape
    axes = [axis for axis, size in enumerate(shape) if _takes_other_sizes(graph, axis, size)]
    graph, tried = _with_axes(graph, {axis: f"axis {axis}" for axis in axes}), 0
    with warnings.catch_warnings(action="ignore"):
        model = nbp.compile(graph, up_to={f"axis {axis}": shape[axis] for axis in axes}, threads=2)
    try:
        folder = model.export(run.root / "net", target)
    except nbp.UnsupportedError:
        return 0
    for ends in np.random.default_rng(number).integers(1, np.add(shape, 1), (4, len(shape))):
        index = tuple(slice(end if axis in axes else None) for axis, end in enumerate(ends))
        feeds = drawn | {name: drawn[name][index] for name in ("x", "z", "ids") if name in drawn}
        try:
            expected = nbp.interpret(graph, feeds)
        except nbp.Error:
            continue
        if not all(array.size for array in expected.values()):
            continue
        assert_same_where_finite(
            run.again(folder, model, target, feeds, expected), expected, TOLERANCE
        )
        tried += 1
    return tried


def check_narrow(run, name, target):
    graph, x, expected = narrow_cases.layer(name)
    y = run(nbp.compile(graph), target, {"x": x}, {"y": expected.astype(np.float32)})["y"]
    np.testing.assert_allclose(y, expected, atol=2e-5 * expected.max())


def check_attention(run, name, target):
    feeds = attention_cases.feeds_of(name)
    expected = attention_cases.expected_of(name, feeds).astype(np.float32)
    y = run(nbp.compile(attention_cases.graph_of(name), []), target, feeds, {"y": expected})["y"]
    attention_cases.assert_right(name, y, expected)


def check_kernel(run, name, target):
    _, feeds, expected = prepared(name)
    model = nbp.Model.from_plan(plan_of(name, 5, 3))
    assert_close(run(model, target, feeds, expected), expected, 2e-5)


def test_random_graphs(run):
    exported = [check_random_graph(run, number, [None, ARM]) for number in range(16)]
    assert sum(exported) >= 12


def test_random_graphs_with_open_sizes(run):
    assert sum(check_open_graph(run, number, [None, ARM][number % 2]) for number in range(6)) >= 12


@pytest.mark.parametrize("name", narrow_sample(False))
def test_narrow_weights_on_arm(run, name):
    check_narrow(run, name, ARM)


@pytest.mark.parametrize("name", sample())
def test_kernels_on_arm(run, name):
    check_kernel(run, name, ARM)


def test_avx2_from_any_host(run):
    check_kernel(run, sample()[0], V3)


def test_bytes_are_exact_with_and_without_dot_products(run):
    b = nbp.GraphBuilder()
    weight = integers(np.uint8, 3, 70, 3, 2)
    y, feeds = product(b, "integer_conv2d", (2, 70, 9, 7), weight, "each", padding=1)
    model = nbp.compile(b.build(y=y))
    expected = nbp.interpret(b.build(y=y), feeds)
    for target in (ARM, OLD_ARM):
        assert_same_bits(run(model, target, feeds, expected), expected)
    with pytest.raises(AssertionError, match="this CPU lacks dotprod"):
        run(model, ARM, feeds, expected, cpu=OLD_ARM)


def test_arm_stores_bytes_and_looks_them_up(run):
    graph, feeds = through_a_table()
    expected = nbp.interpret(graph, feeds)
    assert_same_bits(run(nbp.compile(graph), OLD_ARM, feeds, expected), expected)


@pytest.mark.parametrize("factor", [0.5, 1e-40])
def test_arm_flushes_denormals_unless_the_graph_has_one(run, factor):
    """It runs on a CPU without dot products, which a model of floats does not need."""
    b = nbp.GraphBuilder()
    model = nbp.compile(b.build(y=b.input("x", (2,)) * factor))
    feeds = {"x": np.float32([1, 1e-40])}
    y = run(model, ARM, feeds, {"y": feeds["x"]}, cpu=OLD_ARM)["y"]
    assert y.tolist() == [np.float32(factor), 0]


def test_another_architectures_package_says_so(tmp_path):
    net = imported(nbp.compile(embedder()).export(tmp_path / "net", ARM))
    with pytest.raises(net.Error, match="is for aarch64-linux"):
        net.Context()


def _each_kernel():
    """The cases that have a kernel which no earlier one has."""
    seen = set()
    for name in CASES:
        with targeting(NAMED[ARM]):
            kernels = set(build_program(plan_of(name, 5, 3), {})[0].kernels)
        if not kernels <= seen:
            seen |= kernels
            yield check_kernel, name, ARM
    yield from ((check_narrow, name, target) for name in narrow_cases.CASES for target in NAMED)
    yield from ((check_attention, name, to) for name in attention_cases.CASES for to in NAMED)


def _soak(first, stop):
    targets, checks = [None, ARM, V3], []
    for number in range(first, stop):
        checks.append((check_random_graph, number, targets))
        checks.append((check_open_graph, number, targets[number % 3]))
    with tempfile.TemporaryDirectory() as root:
        run = Runner(Path(root))
        for check, *arguments in checks or _each_kernel():
            try:
                outcome = check(run, *arguments)
            except Exception as error:
                outcome = f"FAILED: {error!r:.300}"
            print(check.__name__, *arguments, outcome, flush=True)  # noqa: T201


if __name__ == "__main__":
    _soak(*map(int, sys.argv[1:]))
