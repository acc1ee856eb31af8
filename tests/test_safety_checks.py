"""The property tests can fail: with any one safety check taken out, a random case is caught."""

import inspect
import textwrap
from dataclasses import replace

import pytest

import nbpasses as nbp
from nbpasses.analysis import precision, sorts
from nbpasses.memory.schedule import bands, takeover
from nbpasses.passes.cleanup import constant_regions
from nbpasses.passes.fold import (
    affine,
    fold_affine,
    fold_affine_forward,
    fuse_elementwise,
    simplify,
)
from nbpasses.passes.layout import simplify_layout
from nbpasses.passes.recognize import attention as recognize_attention
from nbpasses.passes.storage import memory_optimize, reuse_clusters
from nbpasses.rewrite import apply, detector, edits, sharing
from nbpasses.runtime import compiler
from tests.support.cases import Case, check_execution, check_rewrites, numbered_case

VARIABLES = sharing.Variables
FUSION = fuse_elementwise.FuseElementwisePass
POOL = memory_optimize.MemoryOptimizePass

# The function, the text of its check, what stands there instead, and a family that needs it.
CHECKS = {
    "a later reader": (VARIABLES._still_needed, "death == now", "True", "hazard"),
    "inputs and weights": (VARIABLES.__init__, "(external, math.inf)", "(())", "hazard"),
    "outputs": (VARIABLES.__init__, "graph.outputs.values(), math.inf", "()", "hazard"),
    "a view that outlives its base": (VARIABLES.write, ">= self._death[value]", ">= 0", "hazard"),
    "a base that outlives its view": (VARIABLES.write, ">= self._death[value]", "< 0", "hazard"),
    "two views in one op": (VARIABLES._other_view, "value is not held", "False", "hazard"),
    "a broadcast view": (VARIABLES._partial_view, "held in self._partial", "False", "hazard"),
    "ending stale sharing": (apply.Workpiece._check_storage, "if stale:", "if False:", "hazard"),
    "fusing over an output": (edits.other_use, "graph.is_output(value)", "False", "hazard"),
    "fusing over another reader": (edits.other_use, "reader not in readers", "False", "hazard"),
    "a pattern's intermediates": (
        detector.GraphPatternDetector._obstacle,
        "in self._intermediates",
        "in ()",
        "image",
    ),
    "fusing into a broadcast": (FUSION._obstacle, "value not in overwritable(node)", "0", "hazard"),
    "fusing x + x": (FUSION._obstacle, "node.inputs.count(value) > 1", "False", "hazard"),
    "fusing a later operand": (
        fuse_elementwise._fuse,
        "graph.move(producer, node)",
        "pass",
        "image",
    ),
    "a shift and padding": (fold_affine_forward._obstacle, 'any(attrs["padding"])', "0", "image"),
    "a bias after a scale": (fold_affine._fold, "bias, step.factor,", "bias, None,", "image"),
    "numbers along channels": (affine.Affine.follows, "self.axis in (None, axis)", "1", "image"),
    "the side that is padded": (simplify_layout._merge_padding, "pads[6:]", "pads[2:4]", "image"),
    "a carried constant": (constant_regions.push_constants_in, "index >= carried", "1", "hazard"),
    "the pool and outputs": (POOL._obstacle, "variable.external", "variable.first < 0", "hazard"),
    "the pool and an op's input": (POOL._reuse, "[variable.last]", "[variable.last - 1]", "hazard"),
    "an exact value": (precision.Precision.why_exact, "if at else", "if False else", "exact"),
    "an exact layer": (precision.Precision.why_as_written, "_is_trained(layer)", "True", "exact"),
    "a gain": (precision._through, "not max(slope, offset) * factor < LARGE_GAIN", "0", "exact"),
    "two biases": (simplify._merge_scales, 'if inner["bias"] and', "if False and", "exact"),
    "a cancelled shift": (fold_affine_forward._is_dwarfed, "per_filter <=", "0 <=", "exact"),
    "a sum after a fill": (
        recognize_attention._obstacle,
        "if marked else",
        "if 0 else",
        "exported",
    ),
    "closed lifetimes": (
        reuse_clusters.clusters,
        "last < opener.first",
        "last <= opener.first",
        "image",
    ),
}


def take_out(monkeypatch, function, check, instead):
    source = textwrap.dedent(inspect.getsource(function))
    assert check in source
    namespace = {}
    exec(source.replace(check, instead), function.__globals__, namespace)
    monkeypatch.setattr(function, "__code__", namespace[function.__name__].__code__)


def first_failure(check, family):
    for number in range(1500):
        case = numbered_case(number, [family])
        try:
            check(case)
        except (AssertionError, ValueError, nbp.Error):
            return case
    pytest.fail("no case fails without this check")


@pytest.mark.parametrize("name", CHECKS)
def test_a_missing_check_is_caught(name, monkeypatch):
    *mutation, family = CHECKS[name]
    take_out(monkeypatch, *mutation)
    case = first_failure(check_rewrites, family)
    monkeypatch.undo()
    check_rewrites(case)


def test_a_sort_that_forgets_hazards_is_caught(monkeypatch):
    def check(case):
        graph = nbp.DfgPassManager(["memory_optimize_pass"]).run(case.graph()[0]).graph
        graph.reorder(sorts.sort_nodes(graph, "TDFS"))
        nbp.verify(graph)

    take_out(monkeypatch, sorts._record_write, "return earlier", "return []")
    case = first_failure(check, "hazard")
    monkeypatch.undo()
    check(case)


def spoil_rings(monkeypatch, spoil):
    right = bands._rings

    def wrong(*arguments):
        return {buffer: spoil(ring) for buffer, ring in right(*arguments).items()}

    monkeypatch.setattr(bands, "_rings", wrong)


def overwrite_live_values(monkeypatch):
    take_out(monkeypatch, VARIABLES._still_needed, "death == now", "death < math.inf")
    monkeypatch.setattr(apply, "storage_conflicts", lambda graph: ())


PLAN_FAULTS = {
    "a live value is overwritten": overwrite_live_values,
    "a ring is a row short": lambda patch: spoil_rings(
        patch, lambda ring: replace(ring, rows=max(1, ring.rows - 1))
    ),
    "a result is written too close to its input": lambda patch: patch.setattr(
        takeover, "_shift", lambda *arguments: 0
    ),
    "a ring is dropped between bands": lambda patch: spoil_rings(
        patch, lambda ring: replace(ring, carried=False)
    ),
}


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize("name", PLAN_FAULTS)
def test_a_wrong_plan_is_caught_by_the_checker_and_else_by_its_numbers(name, checked, monkeypatch):
    PLAN_FAULTS[name](monkeypatch)
    if not checked:
        monkeypatch.setattr(compiler, "check_plan", lambda plan: None)
    with pytest.raises(nbp.PlanError if checked else AssertionError):  # noqa: PT012
        for number in range(200):
            check_execution(Case("image", number, 5, budget=0))
