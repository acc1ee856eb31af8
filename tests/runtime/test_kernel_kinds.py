"""A kind of kernel is one declaration: docs/kernels.md's example, and what every kind promises."""

import re
import subprocess
import sys
from dataclasses import FrozenInstanceError, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.memory import check_plan
from nbpasses.ops import OPS, Reach
from nbpasses.plan.kind import Kind
from nbpasses.program.build import build_program
from nbpasses.program.program import Role
from tests.memory.mutations import plan_with_fault
from tests.memory.plans import banded_plan, kernels_of
from tests.runtime.kernel_cases import CASES, plan_of
from tests.support.checks import assert_close

PAGE = (Path(__file__).parents[2] / "docs/kernels.md").read_text(encoding="utf-8")
OP, KERNEL, USE = re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
REQUIRED = ("name", "overreads", "seconds", "reach", "layouts", "launches")


@pytest.fixture(scope="module")
def example():
    names = {"__name__": __name__}
    with patch.dict(OPS):
        exec(OP + KERNEL + USE, names)
        yield names


def step_of(steps):
    return next(step for step in steps if step.kernel == "difference")


@pytest.mark.parametrize(("band", "threads"), [(0, 1), (1, 1), (7, 3)])
def test_the_new_kind_runs_in_bands_through_rings(example, band, threads):
    graph, feeds = example["graph"], example["feeds"]
    plan = banded_plan(graph, band, threads)
    check_plan(plan)
    step = step_of(plan.steps)
    assert all(bool(plan.placements[buffer].ring) == bool(band) for buffer in step.buffers)
    assert_close(
        nbp.Model.from_plan(plan).run(feeds, poison=True), nbp.interpret(graph, feeds), 2e-5
    )


def test_the_planner_streams_the_new_kind(example):
    plan = nbp.compile(example["graph"], threads=1).plan
    assert plan.arena_bytes < step_of(plan.steps).output.nbytes / 3


def without_halo(step):
    step.reaches = [Reach(2)]


def with_another_lag(step):
    step.kind = replace(step.kind, lag=1)


def with_a_kind_that_denies_its_halo(step):
    class Careless(type(step.kind)):
        def reach(self, step, axis):
            return [Reach(axis)]

    step.kind, step.reaches = Careless(step.kind.lag), [Reach(2)]


def with_rows_and_columns_swapped(step):
    step.inputs[0] = step.inputs[0].transposed((0, 1, 3, 2))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (without_halo, "needs more rows"),
        (with_a_kind_that_denies_its_halo, "needs more rows"),
        (with_another_lag, "parameters"),
        (with_rows_and_columns_swapped, "other elements|shares a loop|ring"),
    ],
)
def test_the_checker_refuses_faults_in_the_new_kind(example, spoil, message):
    plan = plan_with_fault(example["graph"], lambda steps: spoil(step_of(steps)), 4)
    with pytest.raises(nbp.PlanError, match=message):
        check_plan(plan)


def test_an_op_that_is_declared_again_loses_its_kernel(example):
    with patch.dict(OPS):
        exec(OP, {"__name__": __name__})
        assert "difference" not in kernels_of(banded_plan(example["graph"], 0))


def test_an_edited_kernel_is_compiled_again(example):
    names = {"__name__": __name__}
    with patch.dict(OPS):
        edited = KERNEL.replace("store(change,", "store(-change,")
        exec(OP + edited + USE.partition("assert")[0], names)
        negated = names["model"].run(example["feeds"])["y"]
    assert_close({"y": -negated}, nbp.interpret(example["graph"], example["feeds"]), 2e-5)


def test_a_file_in_the_folder_is_found_and_planning_does_not_load_llvm(tmp_path):
    (tmp_path / "difference.py").write_text(
        OP.replace("import nbpasses as nbp", "import nbpasses.ops as nbp") + KERNEL
    )
    script = f"""
import sys, types
folder = sys.modules["nbpasses.kernels.kinds"] = types.ModuleType("nbpasses.kernels.kinds")
folder.__path__ = [{str(Path(nbp.__file__).parent / "kernels/kinds")!r}, {str(tmp_path)!r}]
import numpy as np, nbpasses as nbp
from nbpasses.memory import check_plan
from tests.memory.plans import banded_plan, kernels_of
{USE.partition("model =")[0]}
check_plan(plan := banded_plan(graph, 4))
assert "difference" in kernels_of(plan) and "llvmlite.binding" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("member", REQUIRED)
def test_an_incomplete_kind_is_an_error(example, member):
    members = {name: vars(example["Difference"])[name] for name in REQUIRED if name != member}
    with pytest.raises(TypeError, match=f"`Partial` does not declare `{member}`$"):
        type("Partial", (Kind,), members)


def test_parameters_are_frozen(example):
    with pytest.raises(FrozenInstanceError):
        example["Difference"](lag=2).lag = 3


@pytest.mark.parametrize(("op", "message"), [("conv2d", "already lowered"), ("cnov", "not a decl")])
def test_a_rule_for_a_taken_or_unknown_op_is_an_error(op, message):
    with pytest.raises(ValueError, match=message):
        lowers(op)(lambda state, node: False)


def bound_and_declared(plan):
    """The bytes of the weights that the program really holds, and of those that steps name."""
    declared = {key: size for step in plan.steps for key, size in step.packed_weights().items()}
    tables = sum(size for key, size in declared.items() if key in plan.steps)
    sections = build_program(plan, {})[0].sections
    weights = {id(each.array): each.array.nbytes for each in sections if each.role is Role.WEIGHT}
    return sum(weights.values()), sum(declared.values()) - tables


def assert_declares_what_it_packs(*plans):
    bound, declared = np.sum([bound_and_declared(plan) for plan in plans], axis=0)
    # Narrower vectors pad less.
    most = 1.03 if TARGET.lanes == 16 else 16 / TARGET.lanes
    assert 0 < 0.97 * bound <= declared <= most * bound


@pytest.mark.parametrize("network", ["mobilenet_v2", "resnet", "unet", "vit"])
def test_networks_declare_the_weights_that_they_pack(network):
    assert_declares_what_it_packs(banded_plan(getattr(nbp.zoo, network)(), 0))


@pytest.mark.parametrize(
    "kernel",
    ["conv", "conv_transpose", "depthwise", "winograd2", "winograd4", "matmul", "recurrent"],
)
def test_kernels_declare_the_weights_that_they_pack(kernel):
    names = [name for name in CASES if name.startswith(f"{kernel}-")]
    assert_declares_what_it_packs(*(plan_of(name, 0, 1) for name in names))


@pytest.mark.parametrize("op", ["integer_conv2d", "integer_matmul"])
def test_integer_kernels_declare_the_weights_that_they_pack(op):
    b, is_conv = nbp.GraphBuilder(), op == "integer_conv2d"
    weight = np.ones((120, 70, 3, 3) if is_conv else (70, 1000), np.int8)
    parameters = map(b.weight, (weight, np.uint8(3), np.int8(0)))
    x = b.input("x", (1, 70, 9, 70), np.uint8)
    plan = banded_plan(b.build(y=b.op(op, x, *parameters, dtype="float32")), 0)
    assert op.removesuffix("2d") in kernels_of(plan)
    assert_declares_what_it_packs(plan)
