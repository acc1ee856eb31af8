"""A plan that is ready to run."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from nbpasses.ops.carried import carried_by
from nbpasses.plan.filling import plan_at
from nbpasses.plan.footprint import Footprint
from nbpasses.plan.plan import Plan
from nbpasses.program.build import build_program
from nbpasses.program.constants import Constants
from nbpasses.runtime.loader import LoadedProgram


class Executor(LoadedProgram):
    """A plan's Program, loaded, with the way back from its commands to the plan's steps."""

    def __init__(self, plan: Plan, constants: Constants, keep_denormals: bool = False) -> None:
        program, self.source_map = build_program(plan, constants, keep_denormals)
        super().__init__(program)
        #: With its sizes open, if they are.
        self.planned, self.has_later_stage = plan, plan.has_later_stage
        self.typical_dims = plan.trace.typical_dims if plan.trace else []
        self._shown: tuple[Sequence[int] | None, Plan] | None = None
        #: The largest arena that it has been fitted to, with the sizes of that run.
        self._largest: tuple[int, Sequence[int] | None] = (-1, None)
        #: The same for the elements of its first carried output, which can grow in a fixed arena.
        self._fullest: tuple[int, Sequence[int] | None] = (-1, None)
        carried = {each.output for each in carried_by(plan.graph)}
        self._carried_at = [at for at, name in enumerate(plan.graph.outputs) if name in carried][:1]

    def resize(self, dims: list[int]) -> bool:
        if fits := super().resize(dims):
            self._largest = max(self._largest, (self.arena_bytes, dims))
            for at in self._carried_at:
                self._fullest = max(self._fullest, (math.prod(self.output_shapes[at]), dims))
        return fits

    @property
    def plan(self) -> Plan:
        """At the sizes of the last run; before any, at the typical ones."""
        return self._plan_at(self.dims)

    @property
    def used_footprint(self) -> Footprint:
        """At the sizes that have needed most so far."""
        footprint = self._plan_at(self._largest[1]).footprint
        if self._carried_at:
            fullest = self._plan_at(self._fullest[1]).footprint
            return replace(footprint, state_bytes=fullest.state_bytes)
        return footprint

    @cached_property
    def typical_footprint(self) -> Footprint:
        """With `up_to` or a total budget, no sizes that it serves need more."""
        return self._plan_at(None).footprint

    def _plan_at(self, dims: Sequence[int] | None) -> Plan:
        if self.planned.trace is None:
            return self.planned
        if self._shown is None or self._shown[0] != dims:
            self._shown = dims, plan_at(self.planned, dims)
        return self._shown[1]
