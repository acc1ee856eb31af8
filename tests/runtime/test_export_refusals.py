"""What cannot be exported, which needs no linker to tell. tests/export has the rest."""

import re
import subprocess
import sys

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.rewrite.fingerprint import graph_print
from tests.support.checks import assert_close, random_array


@nbp.register_op("only_in_numpy", shape=lambda x: x.shape)
def only_in_numpy(x):
    return np.cbrt(x)


def headed():
    b = nbp.GraphBuilder("headed")
    x = b.input("x", (4, 8))
    hidden = b.relu(x @ random_array(8, 8), name="hidden")
    inner = b.cond(b.input("flag", (), "bool"), lambda: b.only_in_numpy(hidden), lambda: -hidden)
    return b.build(y=b.only_in_numpy(hidden, name="root") + inner + x, side=b.tanh(x))


def test_the_refusal_names_the_ops_and_its_advice_works(tmp_path):
    graph = headed()
    with pytest.raises(nbp.UnsupportedError, match=r"only_in_numpy `.*`root`") as caught:
        nbp.compile(graph).export(tmp_path / "net")
    assert not (tmp_path / "net").exists()
    before = graph_print(graph)
    model = eval(re.search(r"nbp\.compile.*", str(caught.value))[0], {"nbp": nbp, "graph": graph})
    assert graph_print(graph) == before
    assert not any(step.kind.in_python for step in model.plan.steps)
    x = random_array(4, 8)
    expected = {"side": np.tanh(x), "hidden": np.maximum(x @ random_array(8, 8), 0)}
    assert_close(model.run({"x": x, "flag": True}), expected)


def test_a_cut_must_name_an_op_and_leave_something():
    b = nbp.GraphBuilder()
    graph = b.build(y=b.relu(b.input("x", (2,)), name="first"))
    for name, message in (("last", "no op named `last`"), ("first", "computes nothing before")):
        with pytest.raises(nbp.InputError, match=message):
            nbp.cut_before(graph, name)


def test_open_sizes_and_unknown_targets_are_refused(tmp_path):
    with pytest.raises(nbp.InputError, match="needs the sizes of x"):
        nbp.compile(nbp.zoo.teaching("side")).export(tmp_path)
    with pytest.raises(nbp.InputError, match="'aarch64-linux'"):
        nbp.compile(headed()).export(tmp_path, "arm")


def test_neither_importing_nor_planning_reads_the_target():
    """An export for another CPU uses the same modules, and the same plan."""
    script = """
import importlib, pkgutil
from nbpasses.kernels.emit import target
target.host = None
import nbpasses as nbp
from nbpasses.runtime.compiler import Compiler
for package in (nbp.kernels, importlib.import_module("nbpasses.program")):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
for graph in (nbp.zoo.teaching(), nbp.zoo.transformer(16, layers=1)):
    Compiler(graph, None, None, 2).plan().footprint.total_bytes
"""
    subprocess.run([sys.executable, "-c", script], check=True)
