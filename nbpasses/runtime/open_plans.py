"""Plans that serve many sizes: when a model makes one, and for which typical sizes."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nbpasses.errors import BudgetError, ShapeError
from nbpasses.ir import Array
from nbpasses.memory import Plan
from nbpasses.ops import with_shapes
from nbpasses.ops.opening import InputShapes, Opened, flat, open_positions, opened
from nbpasses.plan.footprint import Footprint
from nbpasses.runtime.cache_dims import (
    open_lengths,
    sequence_dims,
    special_calls,
    with_room_for_cache,
)
from nbpasses.runtime.fallback import open_or_fixed, why_failed, why_pinned
from nbpasses.runtime.stages import with_constants
from nbpasses.tuning.runtime import MOST_OPEN_PLANS, ROOM_TO_GROW, UNUSED_OPEN_PLANS

if TYPE_CHECKING:
    from nbpasses.runtime.compiler import Compiler
    from nbpasses.runtime.executor import Executor

Load = Callable[[Plan], "Executor"]


class RunSizes:
    """All that decides the shapes in one run of one stage."""

    __slots__ = ("constants", "counts", "dims", "family", "ranks", "shapes")

    def __init__(self, shapes: InputShapes, constants: Mapping[int, Array]) -> None:
        self.shapes, self.ranks = shapes, tuple(map(len, shapes))
        #: The inputs that hold sizes, by number. Other constants must be the same to share a plan.
        self.counts = [index for index, array in constants.items() if array.dtype.kind == "i"]
        self.constants = {i: array for i, array in constants.items() if i not in self.counts}
        self.dims = flat([*shapes, *(constants[index].ravel().tolist() for index in self.counts)])
        others = [(index, array.tobytes()) for index, array in self.constants.items()]
        self.family: Hashable = (self.ranks, len(self.dims), *others)


@dataclass
class _Family:
    """Runs whose sizes differ only in `RunSizes.dims`."""

    least: list[int]
    most: list[int]
    #: The typical sizes of the plans so far, at their largest.
    planned: list[int]
    #: Newest first.
    executors: list[Executor] = field(default_factory=list)
    #: False once a plan for larger sizes has not served the smaller ones.
    plans_ahead: bool = True


class OpenPlans:
    """A dimension is opened once it has had two sizes, or if it has a limit.

    One that is 0 or 1 stays fixed, as a plan for one token differs much from one for many. A model
    with a cache has its sequences open from the first run, and the cache's length even at 0 and 1.
    """

    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._families: dict[Hashable, _Family] = {}
        #: How many plans have been tried since one last served a size that it was not made at.
        self._unused = 0
        #: Why the last plan serves fewer sizes than it was meant to, if that is known.
        self._cause = ""
        self._has_warned = False

    @property
    def executors(self) -> list[Executor]:
        return [executor for family in self._families.values() for executor in family.executors]

    def drop(self, executor: Executor) -> None:
        for family in self._families.values():
            family.executors = [kept for kept in family.executors if kept is not executor]

    def fitted(self, sizes: RunSizes) -> Executor | None:
        """One whose guards hold, made ready for these sizes."""
        family = self._families.get(sizes.family)
        for executor in family.executors if family else ():
            is_new = executor.dims != sizes.dims
            if executor.resize(sizes.dims):
                self._unused *= not is_new
                return executor
        return None

    def planned(
        self, sizes: RunSizes, load: Load, earlier: Sequence[Footprint] = ()
    ) -> Executor | None:
        """None where a plan for just these sizes is the better one, or the only one."""
        if self._compiler.limits:
            self._compiler.limits.check(sizes.shapes)
        dims, limits = sizes.dims, self._compiler.limits_of(sizes.ranks, len(sizes.dims))
        family = self._families.get(sizes.family) or self._new_family(sizes)
        least, most = list(map(min, dims, family.least)), list(map(max, dims, family.most))
        varies = (low < high or limit for low, high, limit in zip(least, most, limits, strict=True))
        positions = {at for at, is_open in enumerate(varies) if is_open}
        positions |= sequence_dims(self._compiler.graph, sizes.ranks)
        lengths = open_lengths(self._compiler.graph, sizes.ranks, dims)
        positions = {at for at in positions if dims[at] > 1} | lengths
        if not positions or self._unused >= UNUSED_OPEN_PLANS:
            if positions:
                self._warn(self._cause or f"{UNUSED_OPEN_PLANS} in a row served one size each")
            family.least, family.most = least, most
            return None
        try:
            actual = self._opened(sizes, dims, positions)
        except ShapeError:
            return None  # Planning for these sizes alone says what is wrong with them.
        family.least, family.most = least, most
        self._unused += 1
        for each in (*self._larger(actual, sizes, positions, limits), actual):
            for at in positions - lengths:
                each.trace.require(each.dims[at] - 2)
            if executor := self._add(each, sizes, load, earlier):
                return executor
        return None

    def plan_ahead(self, load: Load) -> Executor | None:
        """Gives the plan for all sizes within the limits, unless some must first be seen."""
        if not (limits := self._compiler.limits) or not limits.given:
            return None
        if limits.largest:  # Binding it gives an error with the nearest sizes that work.
            with_shapes(
                self._compiler.graph, dict(zip(limits.by_input, limits.largest, strict=True))
            )
            return self._plan_up_to(limits.largest, load)
        refusal: BudgetError | None = None
        for shapes in filter(None, (whole.largest for whole in limits.completed())):
            try:
                return self._plan_up_to(shapes, load)
            except ShapeError:  # Such as for a batch of one, or past a table of positions.
                continue
            except BudgetError as error:
                refusal = error
        if refusal:
            raise refusal
        return None

    def _plan_up_to(self, shapes: InputShapes, load: Load) -> Executor:
        """A decoder's special calls get their plans too."""
        sizes, graph = RunSizes(shapes, {}), self._compiler.graph
        positions = open_positions(graph, sizes.ranks, sizes.dims)
        graphs = [general := self._opened(sizes, sizes.dims, positions)]
        for fixed in special_calls(general, sizes.ranks):
            dims = general.consistent([fixed.get(at, dim) for at, dim in enumerate(sizes.dims)])
            graphs.append(self._opened(sizes, dims, positions - fixed.keys()))
        executors: list[Executor] = []

        def make(each: Opened) -> Executor:
            others = [e.typical_footprint for e in executors if self._compiler.budgets.total]
            return load(self._compiler.open_plan(each, others))

        # The general plan comes last, as it spends on speed what a total budget has left.
        for each in reversed(graphs):
            executor, cause = open_or_fixed(each, make)
            executors.append(executor)
            if cause:
                self._warn(cause)
        family = self._new_family(sizes)
        family.executors, family.planned = executors, sizes.dims
        return executors[-1]

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"no one plan serves all sizes of `{self._compiler.graph.name}`, so some will be "
                f"planned when first seen: {cause}",
                stacklevel=8,
            )

    def _new_family(self, sizes: RunSizes) -> _Family:
        for old in list(self._families)[:-MOST_OPEN_PLANS]:
            del self._families[old]
        family = self._families[sizes.family] = _Family(
            sizes.dims, sizes.dims, [0] * len(sizes.dims)
        )
        return family

    def _opened(self, sizes: RunSizes, dims: Sequence[int], positions: set[int]) -> Opened:
        graph = with_constants(self._compiler.graph, sizes.constants)
        each = opened(graph, sizes.ranks, dims, positions, sizes.counts)
        for dim, limit in zip(
            each.dims, self._compiler.limits_of(sizes.ranks, len(dims)), strict=True
        ):
            if limit is not None:
                each.trace.require(limit - dim)
        return each

    def _larger(
        self, actual: Opened, sizes: RunSizes, positions: set[int], limits: Sequence[int | None]
    ) -> Iterator[Opened]:
        """The graph at sizes that leave room to grow, if the model takes any such."""
        family = self._families[sizes.family]
        free = len({id(actual.dims[at]) for at in positions})
        for factor in range(round(math.pow(ROOM_TO_GROW, 1 / min(free, 2))), 0, -1):
            wanted = [
                limit or (planned if planned >= most else factor * most)
                for limit, planned, most in zip(limits, family.planned, family.most, strict=True)
            ]
            dims = actual.consistent(with_room_for_cache(actual, sizes.ranks, wanted))
            is_within = all(d <= (limit or d) for d, limit in zip(dims, limits, strict=True))
            if family.plans_ahead and dims != sizes.dims and is_within:
                try:
                    yield self._opened(sizes, dims, positions)
                    return
                except ShapeError:
                    continue

    def _add(
        self, each: Opened, sizes: RunSizes, load: Load, earlier: Sequence[Footprint]
    ) -> Executor | None:
        family = self._families[sizes.family]
        try:
            plan = self._compiler.open_plan(each, earlier)
            executor = load(plan) if each.trace.holds_at(sizes.dims) else None
        except Exception as error:  # The caller tries a fixed plan, which may raise it again.
            self._cause = why_failed(error)
            return None
        self._cause = why_pinned(each)
        if executor is None or not executor.resize(sizes.dims):
            family.plans_ahead = False
            return None
        family.planned = list(map(max, family.planned, each.trace.typical_dims))
        # An older plan whose sizes this one serves would never be reached again.
        kept = [old for old in family.executors if not each.trace.holds_at(old.typical_dims)]
        family.executors = [executor, *kept][:MOST_OPEN_PLANS]
        return executor
