"""The footprint, the price of Winograd's weights, and the total budget."""

import pickle
import platform
import subprocess
import sys

import pytest

import nbpasses as nbp
from nbpasses.runtime.compiler import Compiler
from tests.runtime.test_shared_weights import program_of, stored
from tests.runtime.test_stages import box_head, durations, rows, vocoder
from tests.support.checks import assert_runs_right, random_array


def pyramid(size=(96, 96), channels=(32, 64, 96)):
    """3x3 convolutions on ever smaller images, so each gains less from Winograd than the last."""
    b = nbp.GraphBuilder("pyramid")
    x, depth = b.input("x", (1, 16, *size)), 16
    for level, count in enumerate(channels):
        x = b.conv2d(x, random_array(count, depth, 1, 1) / 4, stride=(2, 2) if level else (1, 1))
        weight, depth = random_array(count, count, 3, 3) / count, count
        x = b.relu(b.conv2d(x, weight, padding=(1, 1, 1, 1), name=f"level{level}"))
    return b.build(y=b.mean(x, axes=(2, 3)))


def plan_of(graph, budget=None, total_budget=None):
    return Compiler(graph, None, budget, 1, total_budget=total_budget).plan()


def winograd_levels(plan):
    return sorted({layer.name for layer in plan.footprint.layers if layer.kernel == "winograd"})


def least_total(graph, **options):
    with pytest.raises(nbp.BudgetError, match="Give a total budget of") as refusal:
        plan_of(graph, total_budget=1, **options)
    return refusal.value.least_bytes


def test_the_parts_add_up_and_layers_hold_the_weights():
    b = nbp.GraphBuilder()
    shared = b.weight(random_array(64, 64))
    x = b.tanh(b.matmul(b.input("x", (8, 64)), shared, name="first"))
    x = b.tanh(b.matmul(x, shared, name="again"))
    model = nbp.compile(b.build(y=b.matmul(x, random_array(64, 256), name="wide")), threads=1)
    footprint = model.footprint
    assert [layer.name for layer in footprint.layers] == ["wide", "first"]
    assert footprint.weights_bytes == pytest.approx(4 * 64 * (64 + 256), rel=0.02)
    assert footprint.outputs_bytes == 4 * 8 * 256
    assert footprint.arena_bytes == model.plan.arena_bytes > 0
    assert footprint.state_bytes == 0
    assert (
        footprint.total_bytes == sum(footprint.parts.values()) == model.plan.footprint.total_bytes
    )
    assert repr(model).startswith("<Model graph: footprint ")


def test_winograd_is_taken_only_where_its_time_repays_its_weights():
    graph = pyramid((448, 448), (128, 128, 16, 16, 16, 768))
    assert "level5" in winograd_levels(plan_of(graph, total_budget="1GiB"))
    assert {"level0", "level1"} <= set(levels := winograd_levels(plan_of(graph)))
    assert "level5" not in levels
    assert "level5" not in winograd_levels(plan_of(graph, budget="1GiB"))


def test_a_total_budget_drops_the_worst_layers_first():
    graph = pyramid()
    least, most = least_total(graph), plan_of(graph, total_budget="1GiB").footprint.total_bytes
    seen = []
    for eighths in range(9):
        total = least + (most - least) * eighths**2 // 64
        plan = plan_of(graph, total_budget=total)
        assert plan.footprint.total_bytes <= total
        seen.append(winograd_levels(plan))
    assert all(levels == [f"level{n}" for n in range(len(levels))] for levels in seen)
    assert (seen[0], len(seen[-1])) == ([], 3)
    assert len(set(map(len, seen))) > 2


@pytest.mark.parametrize("threads", [1, 2])
def test_the_default_plans_total_gives_no_slower_plan(threads):
    for graph in (pyramid(), nbp.zoo.unet(96, channels=16, levels=2)):
        default = Compiler(graph, None, None, threads).plan()
        total = default.footprint.total_bytes
        bounded = Compiler(graph, None, None, threads, total_budget=total).plan()
        assert bounded.seconds <= default.seconds


def test_a_refusal_names_the_least_total_and_what_fills_it():
    graph = pyramid()
    least = least_total(graph)
    feeds = nbp.zoo.sample_inputs(graph)
    model = assert_runs_right(graph, feeds, total_budget=least, threads=1)
    assert model.footprint.total_bytes == least
    assert pickle.loads(pickle.dumps(model)).footprint.total_bytes == least
    with pytest.raises(nbp.BudgetError, match=r"(?s)weights.*arena.*`level2`"):
        plan_of(graph, total_budget=least - 1)


def test_both_budgets_hold_at_once():
    graph = pyramid()
    arena = plan_of(graph).arena_bytes
    assert plan_of(graph, total_budget="1GiB").arena_bytes > arena
    assert plan_of(graph, arena, "1GiB").arena_bytes <= arena
    with pytest.raises(nbp.BudgetError, match="Give a budget of"):
        plan_of(graph, 1, "1GiB")
    with pytest.raises(nbp.InputError, match="not a size"):
        plan_of(graph, total_budget="much")


def test_a_total_budget_holds_over_all_the_shapes_that_a_model_keeps():
    graph = pyramid(("height", "width"))
    total = plan_of(pyramid()).footprint.total_bytes
    bounded, free = (nbp.compile(graph, threads=1, total_budget=t) for t in (total, None))
    for size in (96, 24, 56, 120, 96, 40):
        for model in (bounded, free):
            model.run({"x": random_array(1, 16, size, size)})
        assert bounded.footprint.total_bytes <= total
    assert free.footprint.total_bytes > total
    with pytest.raises(nbp.BudgetError, match="total budget"):
        bounded.plan_for({"x": (1, 16, 4000, 4000)})


def test_a_later_stage_counts_as_stored_until_it_is_planned():
    model = nbp.compile(nbp.with_shapes(box_head(width=4096), {"count": 50}), threads=1)
    before = model.footprint
    assert before.unplanned_bytes >= 4 * 40 * 4096
    assert "(partial)" in repr(before)
    model.run(rows(50, 37))
    assert model.footprint.unplanned_bytes == 0
    assert model.footprint.weights_bytes == pytest.approx(before.weights_bytes, rel=0.05)


def test_later_stages_keep_within_what_earlier_ones_leave():
    feeds, free = durations(9000, 7000), nbp.compile(vocoder(), threads=1)
    free.run(feeds)
    first = free.plan.footprint.total_bytes
    with pytest.raises(nbp.BudgetError, match="total budget") as refusal:
        nbp.compile(vocoder(), threads=1, total_budget=first).run(feeds)
    least = refusal.value.least_bytes
    model = assert_runs_right(vocoder(), feeds, threads=1, total_budget=least)
    assert model.later_plans[0].footprint.total_bytes < model.footprint.total_bytes == least
    model.run(durations(100, 200))
    assert model.footprint.total_bytes <= least


@pytest.mark.parametrize(
    "make",
    [
        pyramid,
        lambda: nbp.zoo.mobilenet_v2(64, classes=10, batch=3),
        lambda: nbp.zoo.unet(64, channels=20, levels=2),
        lambda: nbp.zoo.transformer(40, layers=2),
    ],
)
def test_the_weights_are_those_that_are_then_packed(make):
    model = nbp.compile(make(), threads=1)
    assert model.footprint.weights_bytes == pytest.approx(program_of(model).weights_bytes, rel=0.05)


def test_a_mapped_table_counts_as_far_as_a_run_can_read_it(tmp_path):
    table = stored(tmp_path / "table", random_array(8192, 256))

    def footprint(count):
        b = nbp.GraphBuilder()
        rows = b.gather(b.weight(table), b.input("ids", (count,), "int64"))
        return plan_of(b.build(y=rows)).footprint

    few, many = footprint(4), footprint(4000)
    assert 4 * 1024 < few.weights_bytes < table.nbytes / 20
    assert few.weights_bytes + few.paged_bytes == table.nbytes == many.weights_bytes
    assert "Not counted" in repr(few) and "Not counted" not in repr(many)


SECOND_MODEL = """
import ctypes, gc, re, sys, nbpasses as nbp

def resident():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Or the second would settle in what the first had freed.
    return 1024 * int(re.search(r"VmRSS:\\s+(\\d+)", open("/proc/self/status").read())[1])

feeds, kept = nbp.zoo.sample_inputs(nbp.load(sys.argv[1])), []
for _ in range(2):
    before = resident()
    model = nbp.compile(nbp.load(sys.argv[1]), threads=1)
    kept.append((model, model.run(feeds)))
print(resident() - before, model.footprint.total_bytes)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it reads /proc and trims the heap")
def test_the_footprint_is_what_a_second_model_adds(tmp_path):
    graph = nbp.zoo.unet(384, channels=32, levels=3)
    nbp.compile(graph, threads=1)  # Compiling kernels would leave free memory behind.
    nbp.save(graph, tmp_path / "unet.pdmodel")
    command = [sys.executable, "-c", SECOND_MODEL, tmp_path / "unet.pdmodel"]
    added, footprint = map(int, subprocess.check_output(command).split())
    assert footprint == pytest.approx(added, rel=0.1)
