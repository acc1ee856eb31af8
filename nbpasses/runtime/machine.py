"""What a model's plans share when they run: the arena, the packed weights and the threads."""

import ctypes
import sys
from collections.abc import Sequence
from weakref import WeakValueDictionary

from nbpasses.collector import collector_paused
from nbpasses.ir import Array
from nbpasses.memory import Plan
from nbpasses.plan.steps import OVERREAD_BYTES
from nbpasses.program.constants import Constants
from nbpasses.runtime.executor import Executor
from nbpasses.runtime.feeds import out_of_memory
from nbpasses.runtime.frame import Frame, new_arena
from nbpasses.runtime.thread_pool import ALONE, ThreadPool


def _release_freed_memory() -> None:
    """Packing, and runs at other shapes, free arrays whose pages glibc would keep."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)


class Machine:
    def __init__(self, threads: int) -> None:
        self.pool, self.alone = ThreadPool(threads), ALONE
        self._constants: Constants = WeakValueDictionary()
        self._arena = new_arena(0)

    @collector_paused()
    def load(self, plan: Plan) -> Executor:
        try:
            executor = Executor(plan, self._constants)
        except MemoryError as error:
            raise out_of_memory(plan.graph, error) from None
        _release_freed_memory()
        return executor

    def shrink_to(self, nbytes: int) -> None:
        if len(self._arena) > nbytes:
            self._arena = new_arena(0)

    def start(self, executor: Executor, inputs: Sequence[Array], pool: ThreadPool) -> Frame:
        """The arena grows to the largest plan that has run."""
        arena, needed = self._arena, executor.program.arena_bytes
        if len(arena) < needed:
            arena = self._arena = new_arena(needed + OVERREAD_BYTES)[:needed]
        return executor.start(pool, arena if len(arena) == needed else arena[:needed], inputs)
