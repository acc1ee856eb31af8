"""An export from Python: its answers, its threads and its errors."""

import importlib
import os
import shutil
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.cli import main
from nbpasses.program.export.records import Status
from tests.export.tools import assert_same_bits, embedder, embedder_feeds, imported, output_of
from tests.support.checks import assert_close, random_array


def test_it_gives_the_notebooks_bits(model, folder):
    net = imported(folder)
    for seed in range(3):
        feeds = embedder_feeds(seed)
        assert_same_bits(net.run(feeds), model.run(feeds))
    assert_close(net.run(feeds), nbp.interpret(embedder(), feeds))
    converted = {"ids": feeds["ids"].astype(np.uint8).repeat(2)[::2], "shift": [2.0]}
    assert_same_bits(net.run(converted), model.run(feeds))


def test_it_needs_only_numpy(model, folder, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = tmp_path.glob("env/lib/python*/site-packages")
    for part in Path(np.__file__).parent.parent.glob("numpy*"):
        (site / part.name).symlink_to(part)
    np.savez(tmp_path / "feeds.npz", **embedder_feeds())
    script = """
import importlib.util, net, numpy as np
assert not any(map(importlib.util.find_spec, ["nbpasses", "llvmlite"]))
np.savez("results.npz", **net.run(np.load("feeds.npz")))
"""
    output_of(tmp_path / "env/bin/python", "-E", "-c", script, cwd=tmp_path)
    assert_same_bits(np.load(tmp_path / "results.npz"), model.run(embedder_feeds()))


def test_contexts_are_independent_and_leave_no_thread(model, folder):
    net, cases = imported(folder), [embedder_feeds(seed) for seed in range(4)]
    expected = list(map(model.run, cases))

    def threads():
        return set(Path("/proc/self/task").iterdir())

    def work(number):
        run = net.Context(threads=number).run if number else net.run
        for _ in range(30):
            assert_same_bits(run(cases[number % 4]), expected[number % 4])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [0, 0, 1, 2, 3, 99]))
        before, context = threads(), net.Context(threads=99)
        assert len(threads() - before) == 2
        del context
        while threads() - before:  # A thread is listed for a moment after it has been joined.
            os.sched_yield()


def test_a_fork_runs_with_threads_of_its_own(folder):
    script = """
import os, net, numpy as np
context, feeds = net.Context(3), {"ids": np.arange(64) % 50, "shift": [1.0]}
expected = context.run(feeds)["y"]
if os.fork() == 0:
    is_same = all((context.run(feeds)["y"] == expected).all() for _ in range(20))
    threads = len(os.listdir("/proc/self/task"))
    del context
    os._exit(threads if is_same else 99)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert output_of(sys.executable, "-c", script, cwd=folder.parent, timeout=60) == "3\n"


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"ids": np.full(64, 50)}, Status.BAD_VALUE, "50"),
        ({"ids": np.full(64, -(2**62))}, Status.BAD_VALUE, str(-(2**62))),
        ({"ids": np.zeros(65, int)}, Status.BAD_SHAPE, "`ids` has size 65, and must have 64"),
        ({"ids": np.zeros((1, 64), int)}, Status.BAD_SHAPE, "must have 1 axes"),
        ({"ids": np.zeros(64)}, Status.BAD_ARGUMENT, "must be int64, not float64"),
        ({"other": 1}, Status.BAD_ARGUMENT, "expected a dict with the inputs"),
    ],
)
def test_bad_inputs_raise_and_leave_the_context_usable(model, original, change, status, message):
    net, feeds = imported(original), embedder_feeds()
    with pytest.raises(net.Error, match=message) as caught:
        net.run(feeds | change)
    assert caught.value.status == status
    assert_same_bits(net.run(feeds), model.run(feeds))


def test_a_branch_that_cannot_take_the_shapes_is_an_error_only_when_taken(tmp_path):
    b = nbp.GraphBuilder()
    x = b.input("x", ("n",))
    y = b.cond(b.input("flag", (), "bool"), lambda: x + np.ones(3, np.float32), lambda: x * 2)
    model = nbp.compile(nbp.with_shapes(b.build(y=y), {"n": 4}))
    net, x = imported(model.export(tmp_path / "net")), random_array(4)
    with pytest.raises(net.Error, match="cannot take their shapes"):
        net.run({"x": x, "flag": True})
    assert_same_bits(net.run({"x": x, "flag": False}), {"y": x * 2})


def _other_weights(path):
    other = nbp.compile(embedder(seed=1), threads=3).export(path.parent.parent / "other/net")
    assert (other / path.name).stat().st_size == path.stat().st_size
    shutil.copy(other / path.name, path)


DAMAGE = {
    "cannot open": Path.unlink,
    "has 0 bytes": lambda path: path.write_bytes(b""),
    "has 1000 bytes": lambda path: os.truncate(path, 1000),
    "damaged at its end": lambda path: path.write_bytes(path.read_bytes()[:-9] + bytes(9)),
    "not the weights file that was exported with this library": _other_weights,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_weights_file_is_refused(folder, message):
    DAMAGE[message](folder / "net.weights")
    net = imported(folder)
    with pytest.raises(net.Error, match=message) as caught:
        net.run(embedder_feeds())
    assert caught.value.status == Status.BAD_WEIGHTS and "net.weights" in str(caught.value)


def test_exporting_again_leaves_a_user_undisturbed_until_it_reloads(model, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder.parent)
    net, feeds = importlib.import_module("net"), embedder_feeds()
    try:
        other = nbp.compile(embedder(seed=1), threads=3)
        other.export(folder)
        assert_same_bits(net.run(feeds), model.run(feeds))
        assert_same_bits(importlib.reload(net).run(feeds), other.run(feeds))
    finally:
        del sys.modules["net"]


def test_the_command_exports_a_file(tmp_path, capsys):
    graph = nbp.zoo.teaching("side")
    nbp.save(graph, tmp_path / "model/inference.pdmodel")
    command = ["export", str(tmp_path / "model"), str(tmp_path / "net")]
    assert main(command) == 1 and "--shape" in capsys.readouterr().err
    feeds = {"x": random_array(1, 3, 9, 9)}
    for sizes in (["--shape", "1x3x9x9"], ["--up-to", "1x3x12x12"]):
        assert main([*command, *sizes]) == 0
        assert_close(imported(tmp_path / "net").run(feeds), nbp.interpret(graph, feeds))
