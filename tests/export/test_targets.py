"""Random graphs and each kind of kernel, through exports for x86 and, under qemu, for Arm.

`python -m tests.export.test_targets FIRST STOP` tries more graphs; `0 0`, every kernel case.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import nbpasses as nbp
from tests.export.tools import assert_same_bits, built, embedder, imported, run_example
from tests.runtime.kernel_cases import CASES, plan_of, prepared
from tests.runtime.other_cpus import sample
from tests.runtime.test_integers import integers, product
from tests.support.cases import TOLERANCE, any_case
from tests.support.checks import assert_close, least_arena

ARM, OLD_ARM, V3 = "aarch64-linux", "armv8.0-linux", "x86-64-v3"


class Runner:
    """One example program for each architecture runs every export."""

    def __init__(self, root):
        self.root, first = root, nbp.compile(embedder())
        x86, arm = (built(first.export(root / each / "net", each), each) for each in (V3, ARM))
        self.commands = {V3: x86, ARM: arm, OLD_ARM: [arm[0], "-cpu", "cortex-a53", *arm[1:]]}

    def __call__(self, model, target, feeds, like, cpu=None):
        folder = model.export(self.root / "net", target)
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
    if model._load_first().program.numpy_steps:
        with pytest.raises(nbp.UnsupportedError, match="run in Python"):
            run(model, None, feeds, expected)
        return False
    for target in targets:
        outputs = run(model, target, feeds, expected)
        case.comparison(graph, feeds)(outputs, expected, TOLERANCE)
        if target is None:
            assert_same_bits(outputs, model.run(feeds))
    return True


def check_kernel(run, name, target):
    _, feeds, expected = prepared(name)
    model = nbp.Model.from_plan(plan_of(name, 5, 3))
    assert_close(run(model, target, feeds, expected), expected, 2e-5)


def test_random_graphs(run):
    exported = [check_random_graph(run, number, [None, ARM]) for number in range(16)]
    assert sum(exported) >= 12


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


def _soak(first, stop):
    with tempfile.TemporaryDirectory() as root:
        run = Runner(Path(root))
        checks = [(check_random_graph, n, [None, ARM, V3]) for n in range(first, stop)]
        for check, *arguments in checks or [(check_kernel, name, ARM) for name in CASES]:
            try:
                check(run, *arguments)
            except (AssertionError, nbp.Error, subprocess.SubprocessError) as error:
                print(*arguments, repr(error)[:300], flush=True)  # noqa: T201


if __name__ == "__main__":
    _soak(*map(int, sys.argv[1:]))
