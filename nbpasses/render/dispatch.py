"""Which function displays which class."""

from collections.abc import Callable
from typing import Any

from nbpasses.analysis import Liveness
from nbpasses.debug.comparison import Comparison
from nbpasses.debug.profile import Profile
from nbpasses.debug.stepper import Stepper
from nbpasses.formats import Program
from nbpasses.ir import Graph
from nbpasses.memory import Plan
from nbpasses.passes.storage.reuse_pool import PoolTrace
from nbpasses.plan.footprint import Footprint
from nbpasses.plan.peak import Peak
from nbpasses.quantization import Quantized
from nbpasses.render import (
    footprint,
    graph,
    growth,
    liveness,
    markup,
    passes,
    plan,
    program,
    quantization,
    runs,
    stepping,
    timing,
)
from nbpasses.rewrite import PassManager, PassResult, PassStep, Record
from nbpasses.runtime.growth import Growth
from nbpasses.runtime.model import Model
from nbpasses.runtime.sizing import Frontier

DISPLAYS: dict[type, Callable[[Any], str]] = {
    Graph: graph.graph_html,
    Program: program.program_html,
    Liveness: liveness.liveness_html,
    PoolTrace: liveness.trace_html,
    PassManager: passes.manager_html,
    PassResult: passes.result_html,
    PassStep: passes.step_html,
    Record: passes.record_html,
    Plan: plan.plan_html,
    Footprint: footprint.footprint_html,
    Peak: plan.peak_html,
    Model: runs.model_html,
    Comparison: runs.comparison_html,
    Stepper: stepping.stepper_html,
    Profile: timing.profile_html,
    Frontier: timing.frontier_html,
    Quantized: quantization.quantized_html,
    Growth: growth.growth_html,
}


def to_html(thing: object) -> str:
    """The display of a public object. It has no script or stylesheet, and its size is bounded."""
    for kind in type(thing).__mro__:
        if kind in DISPLAYS:
            return str(DISPLAYS[kind](thing))
    return str(markup.listing(repr(thing).splitlines()))
