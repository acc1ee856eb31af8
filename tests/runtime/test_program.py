"""A Program is data: it outlives its plan, moves, and keeps control flow out of Python."""

import copy
import gc
import pickle
import signal
import weakref

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.program.build import build_program
from nbpasses.runtime.frame import new_arena
from nbpasses.runtime.loader import LoadedProgram
from nbpasses.runtime.thread_pool import ThreadPool
from tests.runtime.test_batch_parallel import network, token_network
from tests.support.checks import assert_close, random_array


def control_flow():
    b = nbp.GraphBuilder()
    x, step = b.input("x", (4, 16)), b.weight(random_array(16))

    def body(count, total):
        return count + 1, b.cond(total.sum() > 0, lambda: total - x * x, lambda: total + abs(step))

    return b.build(y=b.while_loop(lambda count, total: count < 200, body, (0, x))[1])


def with_numpy_steps():
    b = nbp.GraphBuilder()
    x = b.conv2d(b.input("x", (1, 6, 60, 40)), random_array(32, 6, 3, 3), padding=1)
    y = b.conv2d(b.asinh(x), random_array(4, 32, 3, 3), padding=1)
    return b.build(y=y, places=b.nonzero(b.mean(y, axes=(2, 3)) > 0))


GRAPHS = {
    "bands": lambda: nbp.zoo.unet((96, 96), channels=16, levels=2),
    "slices": lambda: network(11),
    "gather": lambda: token_network(8, 1000),
    "control flow": control_flow,
    "numpy": with_numpy_steps,
}


def run(program, feeds):
    loaded, pool = LoadedProgram(program), ThreadPool(program.threads)
    frame = loaded.start(pool, new_arena(program.arena_bytes + 64), list(feeds.values()))
    pool.start()
    try:
        loaded.run(frame)
    finally:
        pool.stop()
    return loaded.results(frame)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", GRAPHS)
def test_it_outlives_its_plan_and_runs_elsewhere_with_the_same_bits(name, threads):
    graph = GRAPHS[name]()
    feeds, model = nbp.zoo.sample_inputs(graph), nbp.compile(graph, threads=threads)
    expected, (program, _) = model.run(feeds), build_program(model.plan, {})
    assert_close(expected, nbp.interpret(graph, feeds))
    sources = [weakref.ref(source) for source in (graph, model.plan, model.plan.graph)]
    del graph, model, _
    gc.collect()
    assert not any(source() for source in sources)

    data = pickle.dumps(program)
    assert b"nbpasses.plan" not in data and b"nbpasses.ir.graph" not in data
    copies = [pickle.loads(data), copy.deepcopy(program)]
    for section in program.sections:  # A copy that still pointed here would go wrong.
        if section.array.flags.writeable:
            section.array[...] = 0
    for moved in copies:
        results = run(moved, feeds)
        assert list(results) == list(expected)
        for key, array in expected.items():
            np.testing.assert_array_equal(results[key], array, strict=True)


def test_building_twice_gives_the_same_words():
    plan = nbp.compile(network(11), threads=2).plan
    (first, _), (second, _) = build_program(plan, {}), build_program(plan, {})
    np.testing.assert_array_equal(first.words, second.words)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", ["bands", "slices", "control flow"])
def test_a_run_enters_the_interpreter_once(name, threads, monkeypatch):
    graph, entries, resume = GRAPHS[name](), [], LoadedProgram.resume
    model = nbp.compile(graph, threads=threads)
    assert model.plan.loops or model.plan.nested
    monkeypatch.setattr(LoadedProgram, "resume", lambda *args: entries.append(1) or resume(*args))
    model.run(nbp.zoo.sample_inputs(graph))
    assert len(entries) == 1


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs an interval timer")
def test_an_endless_loop_can_be_interrupted():
    b = nbp.GraphBuilder()
    (y,) = b.while_loop(lambda x: x > 0, lambda x: (abs(x),), (b.input("x", ()),))
    model = nbp.compile(b.build(y=y), threads=1)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            model.run({"x": np.float32(1)})
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert model.run({"x": np.float32(-2)})["y"] == -2


@pytest.mark.parametrize("dtype", ["bool", "int64", "float32", "float16"])
def test_a_condition_is_true_as_in_numpy(dtype):
    b = nbp.GraphBuilder()
    x, condition = b.input("x", (3,)), b.input("c", (), bool)
    graph = b.build(y=b.cond(condition, lambda: x + 1, lambda: x - 1))
    graph.inputs[1].dtype = np.dtype(dtype)  # The builder asks for a bool, but the op does not.
    model = nbp.compile(graph, threads=1)
    for number in (0, -0.0, 1, 256, -1):
        feeds = {"x": np.zeros(3, np.float32), "c": np.array(number).astype(dtype)}
        assert model.run(feeds)["y"][0] == (1 if number else -1)


GUARDS = {
    "added": lambda b, p: b.log(p + 1e-40),
    "clipped": lambda b, p: b.log(b.clip(p, min=1e-38)),
    "maximum": lambda b, p: b.log(b.maximum(p, 1e-42)),
    "in a bias": lambda b, p: b.log(p @ np.eye(1000, 16, dtype="f") + np.zeros(16, "f") + 1e-40),
    "in a branch": lambda b, p: b.cond(p.sum() > 0, lambda: b.log(p + 1e-40), lambda: p),
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", GUARDS)
def test_a_denormal_constant_keeps_its_effect(name, threads):
    b = nbp.GraphBuilder()
    graph = b.build(y=GUARDS[name](b, b.input("p", (300, 1000))))
    feeds = {"p": np.maximum(random_array(300, 1000), 0)}
    expected, model = nbp.interpret(graph, feeds), nbp.compile(graph, threads=threads)
    assert np.isfinite(expected["y"]).all()
    assert_close(model.run(feeds), expected)
    assert_close(model.stepper(feeds).finish(), expected)


def test_other_graphs_flush_denormals():
    assert not build_program(nbp.compile(network(1)).plan, {})[0].keeps_denormals
