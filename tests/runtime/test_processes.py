"""A model among threads, processes and signals, and what a new process loads."""

import gc
import multiprocessing
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.forks import forks_deferred
from nbpasses.program import jit
from nbpasses.runtime.executor import Executor
from tests.support.checks import assert_close, random_array


@pytest.fixture(scope="module")
def served():
    graph = nbp.zoo.teaching(("height", "width"))
    feeds = [{"x": random_array(1, 3, 20 + 4 * n, 30)} for n in range(10)]
    return nbp.compile(graph, threads=2), feeds, [nbp.interpret(graph, own) for own in feeds]


def assert_all_close(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted)


def test_many_threads_share_one_model(served):
    model, feeds, expected = served
    with ThreadPoolExecutor(6) as pool:
        assert_all_close(pool.map(model.run, feeds * 4), expected * 4)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_of_processes_runs_a_model_that_has_run(served, method):
    model, feeds, expected = served
    model.run(feeds[0])
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_all_close(pool.map_async(model.run, feeds[:3], 3).get(300), expected[:3])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_is_busy_gets_a_model_that_works(served):
    model, feeds, expected = served
    model.run(feeds[0])
    busy, forked = threading.Event(), threading.Event()

    def stay_busy():
        with model._lock:
            with forks_deferred(), jit._lock:
                busy.set()
                time.sleep(0.2)
            forked.wait()

    threading.Thread(target=stay_busy).start()
    busy.wait()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_close(model.run(feeds[1]), expected[1])
    )
    child.start()
    forked.set()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_in_the_middle_of_a_run_gets_right_answers():
    graph = nbp.zoo.teaching((400, 100))
    model = nbp.compile(graph, budget="256KiB", threads=1)
    feeds, other = (nbp.zoo.sample_inputs(graph, seed) for seed in (0, 1))
    expected, forked = model.run(feeds), threading.Event()

    def keep_running():
        while not forked.is_set():
            model.run(other)

    runner, context = threading.Thread(target=keep_running), multiprocessing.get_context("fork")
    runner.start()
    children = []
    for _ in range(3):
        time.sleep(0.02)
        children.append(context.Process(target=lambda: assert_close(model.run(feeds), expected)))
        children[-1].start()
    forked.set()
    runner.join()
    for child in children:
        child.join(30)
        child.kill()
    assert [child.exitcode for child in children] == [0, 0, 0]


FORK_DURING = """
import os, signal, sys, threading, time
import nbpasses as nbp
graph = nbp.zoo.teaching(32)
threading.Thread(target=nbp.compile, args=(graph,)).start()
while {moment!r} not in sys.modules:
    time.sleep(0.001)
if not (child := os.fork()):
    signal.alarm(120)
    nbp.compile(graph, threads=2).run(nbp.zoo.sample_inputs(graph))
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize("moment", ["nbpasses", "llvmlite", "nbpasses.runtime.executor"])
def test_a_fork_during_the_first_compilation_gets_a_child_that_can_compile(moment):
    python(FORK_DURING.format(moment=moment))


AFTER_MAIN = """
import threading
import nbpasses as nbp
graph = nbp.zoo.teaching(64)
feeds, early = nbp.zoo.sample_inputs(graph), nbp.compile(graph, threads=2)
expected = early.run(feeds)["y"]
def serve():
    threading.main_thread().join()
    for model in (early, nbp.compile(graph, threads=2)):
        print((model.run(feeds)["y"] == expected).all())
threading.Thread(target=serve).start()
"""


def test_a_thread_that_outlives_the_main_one_runs_models():
    assert python(AFTER_MAIN).split() == ["True", "True"]


def test_a_run_needs_no_helper_and_helpers_end_with_their_model(served, monkeypatch):
    model, feeds, expected = served
    model, before = nbp.compile(model.graph, threads=3), set(threading.enumerate())

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    large = {"x": random_array(1, 3, 200, 200)}
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        alone = model.run(large)
    assert_close(model.run(large), alone, 0)
    assert_close(model.run(feeds[0]), expected[0])
    helpers = set(threading.enumerate()) - before
    assert len(helpers) == 2
    del model
    gc.collect()
    for helper in helpers:
        helper.join(30)
        assert not helper.is_alive()


def test_a_pickle_keeps_the_options_and_needs_no_file(tmp_path):
    graph = nbp.zoo.teaching(48)
    feeds = nbp.zoo.sample_inputs(graph)
    nbp.save(graph, tmp_path / "model" / "teaching")
    model = nbp.compile(nbp.load(tmp_path / "model"), budget="64KiB", threads=3)
    expected, data = model.run(feeds), pickle.dumps(model)
    shutil.rmtree(tmp_path / "model")
    twin = pickle.loads(data)
    assert (twin.threads, twin.plan.arena_bytes) == (3, model.plan.arena_bytes)
    assert_close(twin.run(feeds), expected, 0)
    assert len(data) < 2 * sum(value.nbytes for value in graph.weights)


def test_a_refusal_comes_back_from_another_process():
    with pytest.raises(nbp.BudgetError) as refusal:
        nbp.compile(nbp.zoo.teaching(), budget=1)
    twin = pickle.loads(pickle.dumps(refusal.value))
    assert (str(twin), twin.least_bytes) == (str(refusal.value), refusal.value.least_bytes)


@pytest.mark.parametrize("threads", [1, 2])
def test_an_interrupt_stops_a_long_run_and_leaves_the_model_usable(threads, monkeypatch):
    b = nbp.GraphBuilder()
    y = b.input("x", ("tokens", 1024))
    for seed in range(2):
        y = b.matmul(b.tanh(y), random_array(1024, 1024, seed=seed) / 32)
    graph = b.build(y=b.mean(y, axes=(0,)))
    model, short = nbp.compile(graph, threads=threads), {"x": random_array(40, 1024)}
    long = {"x": np.zeros((40_000, 1024), np.float32)}
    resume, statuses = Executor.resume, []

    def counted(executor, frame):
        statuses.append(resume(executor, frame))
        return statuses[-1]

    def interrupted(executor, frame):
        resume(executor, frame)
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(Executor, "resume", counted)
        model.run(long)
        assert len(statuses) >= 8  # Python has its chance after each small part of the work.
        patch.setattr(Executor, "resume", interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.run(long)
    assert_close(model.run(short), nbp.interpret(graph, short))


def python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True)


def test_importing_and_planning_load_no_compiler():
    code = "import sys, nbpasses as nbp; nbp.frontier(nbp.zoo.teaching()); print(*sys.modules)"
    assert {"llvmlite", "onnx", "ipywidgets"}.isdisjoint(python(code).split())
