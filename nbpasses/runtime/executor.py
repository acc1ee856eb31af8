"""A plan that is ready to run."""

from nbpasses.plan.plan import Plan
from nbpasses.program.build import build_program
from nbpasses.program.constants import Constants
from nbpasses.runtime.loader import LoadedProgram


class Executor(LoadedProgram):
    """A plan's Program, loaded, with the way back from its commands to the plan's steps."""

    def __init__(self, plan: Plan, constants: Constants, keep_denormals: bool = False) -> None:
        program, self.source_map = build_program(plan, constants, keep_denormals)
        super().__init__(program)
        self.plan, self.has_later_stage = plan, plan.has_later_stage
