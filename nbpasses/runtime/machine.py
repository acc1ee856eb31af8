"""What a model's plans share when they run: the arena, the packed weights and the threads."""

import ctypes
import sys
from collections.abc import Sequence
from weakref import WeakValueDictionary

from nbpasses.ir import Array, Graph
from nbpasses.memory import Plan
from nbpasses.plan.steps import OVERREAD_BYTES
from nbpasses.program.constants import Constants
from nbpasses.program.denormals import needs_denormals
from nbpasses.reference.feeds import out_of_memory
from nbpasses.runtime.executor import Executor
from nbpasses.runtime.frame import Frame, new_arena
from nbpasses.runtime.loader import Placer
from nbpasses.runtime.thread_pool import ALONE, ThreadPool
from nbpasses.tuning.runtime import LARGE_WEIGHTS_BYTES


def _release_freed_memory() -> None:
    """Packing frees arrays whose pages glibc would keep."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)


class Machine:
    def __init__(self, threads: int, source: Graph) -> None:
        # A pass may fold a scalar into a weight, or a cut may leave it in another stage.
        self._keep_denormals = needs_denormals(source)
        self.pool, self.alone = ThreadPool(threads), ALONE
        self.constants: Constants = WeakValueDictionary()
        self._arena = new_arena(0)

    def load(self, plan: Plan) -> Executor:
        known = set(map(id, self.constants.values()))
        try:
            executor = Executor(plan, self.constants, self._keep_denormals)
        except MemoryError as error:
            raise out_of_memory(plan.graph, error) from None
        arrays = (section.array for section in executor.program.sections)
        if sum(array.nbytes for array in arrays if id(array) not in known) >= LARGE_WEIGHTS_BYTES:
            _release_freed_memory()
        return executor

    def shrink_to(self, nbytes: int) -> None:
        if len(self._arena) > nbytes:
            self._arena = new_arena(0)

    def start(
        self,
        executor: Executor,
        inputs: Sequence[Array],
        pool: ThreadPool,
        place: Placer | None = None,
    ) -> Frame:
        """The arena grows to the largest plan that has run."""
        arena, needed = self._arena, executor.arena_bytes
        if len(arena) < needed:
            # Open sizes may creep up, and pages that are never touched cost nothing.
            room = max(needed, 2 * len(arena)) if executor.program.sizing else needed
            arena = self._arena = new_arena(room + OVERREAD_BYTES)[:room]
        used = arena if len(arena) == needed else arena[:needed]
        return executor.start(pool, used, inputs, place)
