"""Plans that together serve all sizes within a model's limits.

A notebook plans again when no plan's guards hold, which a library cannot. So an export tries the
guards on a table of sizes, plans for the largest that is left, and repeats until none is.
"""

import contextlib
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from nbpasses.errors import InputError, UnsupportedError
from nbpasses.ir import Array, DType, Graph, Value, format_shape
from nbpasses.ops.carried import carried_by
from nbpasses.ops.opening import InputShapes, Opened, flat, open_positions, opened
from nbpasses.plan.plan import Plan
from nbpasses.program.export.interface import Port
from nbpasses.program.program import Program
from nbpasses.runtime.cache_dims import cache_lengths
from nbpasses.runtime.compiler import Compiler
from nbpasses.runtime.export.size_table import AtSizes, largest_column, sizes_within
from nbpasses.runtime.export.validity import Validity
from nbpasses.runtime.fallback import open_or_fixed
from nbpasses.runtime.size_limits import SizeLimits
from nbpasses.tuning.export import MOST_EXPORTED_PLANS
from nbpasses.tuning.runtime import UNUSED_OPEN_PLANS


class Covering(NamedTuple):
    #: A run takes the first whose guards hold.
    programs: list[Program]
    arena_bytes: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


def cover(compiler: Compiler, known: Sequence[Plan], build: Callable[[Plan], Program]) -> Covering:
    """The `known` plans come first, so the sizes that they serve give the notebook's bits."""
    return _Coverer(compiler, build).cover(known)


def _largest(table: Array) -> list[int]:
    return list(map(int, table[:, largest_column(table)]))


def _largest_shapes(graph: Graph, limits: SizeLimits | None) -> InputShapes:
    """The sizes that a notebook only plans ahead for are limits in an export."""
    if limits is None:
        inputs = ", ".join(repr(value) for value in graph.inputs if not value.is_static)
        raise InputError(
            f"an export needs the sizes of {inputs}: give their limits as `compile(up_to=...)`, "
            "or fix them with `nbp.with_shapes`"
        )
    whole = next(limits.completed())
    if whole.largest is None:
        lacking = (v for v in graph.inputs if None in (whole.by_input[v.name] or [None]))
        raise InputError(
            f"an export needs a limit for each open size of {', '.join(map(repr, lacking))}: "
            "add them to `up_to`"
        )
    return whole.largest


class _NeedsTables(UnsupportedError):
    pass


class _Coverer:
    def __init__(self, compiler: Compiler, build: Callable[[Plan], Program]) -> None:
        self._compiler, self._build, self._graph = compiler, build, compiler.graph
        shapes = _largest_shapes(self._graph, compiler.limits)
        self._ranks, self._limits = list(map(len, shapes)), flat(shapes)
        self._open = open_positions(self._graph, self._ranks, [2] * len(self._limits))
        #: The rows of the table that hold the length of a state's cache.
        self._cache_rows = cache_lengths(self._graph, self._ranks)
        self._left = self._valid_sizes()
        #: Why the last plan with open sizes was of no use.
        self._cause = ""
        self._programs: list[Program] = []
        #: For each Program, the sizes that it serves. Rows follow for the outputs and the arena.
        self._served: list[Array] = []

    def _ranked(self) -> list[tuple[Value, int]]:
        return list(zip(self._graph.inputs, self._ranks, strict=True))

    def _spans(self) -> list[tuple[int, int]]:
        """The rows of the table that each input has."""
        return list(pairwise(accumulate(self._ranks, initial=0)))

    def _opened(self, dims: list[int]) -> Opened:
        positions = open_positions(self._graph, self._ranks, dims)
        return opened(self._graph, self._ranks, dims, positions)

    def _valid_sizes(self) -> Array:
        root = tied = self._opened(self._limits)
        if root.trace.pinned:  # Then the model may take sizes that inference has ruled out.
            bare = self._graph.extract([], self._graph.inputs, [])
            tied = opened(bare, self._ranks, self._limits, self._open)
        table = self._with_new_states(sizes_within(tied, self._limits))
        spans = [(a, b) for a, b in self._spans() if not self._open.isdisjoint(range(a, b))]
        has_contents = np.any([table[a:b].all(0) for a, b in spans], 0)
        return Validity(table[:, has_contents], root, self._opened).valid_sizes()

    def _with_new_states(self, table: Array) -> Array:
        """While the caches are empty, all that is carried has the shape of a new state."""
        firsts = {
            value.name: span[0]
            for value, span in zip(self._graph.inputs, self._spans(), strict=True)
        }
        rows = self._cache_rows
        is_new = ~table[rows].any(0) & bool(rows)
        for each in carried_by(self._graph):
            for row, size in enumerate(each.start, firsts[each.input]):
                table[row, is_new] = (
                    table[firsts[size[0]] + size[1], is_new]
                    if isinstance(size, tuple)
                    else size or 0
                )
        return table

    def _add(self, plan: Plan) -> None:
        program = self._build(plan)  # This adds the kernels' guards.
        assert plan.trace is not None and program.sizing is not None
        if tables := program.sizing.tables:  # Only Python can make those.
            raise _NeedsTables(f"`{tables[0].name}` needs tables for each size")
        holds = AtSizes(plan.trace, self._left).holds(plan.trace.guards)
        if holds.any():
            served, self._left = self._left[:, holds], self._left[:, ~holds]
            results = [*flat([tensor.shape for tensor in plan.outputs]), plan.arena_bytes]
            self._served.append(np.vstack([served, AtSizes(plan.trace, served).rows(results)]))
            self._programs.append(program)

    def _add_for(self, dims: list[int]) -> None:
        """As in a notebook, where open sizes fail, these get a plan of their own."""
        try:
            _, cause = open_or_fixed(
                self._opened(dims), lambda each: self._add(self._compiler.open_plan(each))
            )
            self._cause = f", as {cause}" if cause else self._cause
        except UnsupportedError:
            # Few kernels take empty tensors, which only a cache must be.
            empty = [at for at in self._open if not dims[at] and at not in self._cache_rows]
            if not empty:
                raise
            self._left = self._left[:, self._left[empty].any(0)]

    def _one_token(self) -> list[int] | None:
        """The largest caches and the least else, which deserves a plan of its own for speed.

        An input that may be empty is taken for a cache, even if the caller feeds it.
        """
        table, rows = self._left, list[int]()
        for start, stop in self._spans():
            rows += range(start, stop) if (table[start:stop] == 0).any() else ()
        best = np.lexsort([table.sum(0), (table > 1).sum(0), -np.log1p(table[rows]).sum(0)])[0]
        return table[:, best].tolist() if rows else None

    def cover(self, known: Sequence[Plan]) -> Covering:
        for plan in known:
            with contextlib.suppress(_NeedsTables):
                self._add(plan)
        if not self._programs and (token := self._one_token()):
            self._add_for(token)
        for attempt in range(MOST_EXPORTED_PLANS + 1):
            if not self._left.size:
                break
            lone = [served.shape[1] == 1 for served in self._served[-UNUSED_OPEN_PLANS:]]
            is_hopeless = (
                sum(lone) == UNUSED_OPEN_PLANS and self._left.shape[1] > MOST_EXPORTED_PLANS
            )
            if is_hopeless or attempt == MOST_EXPORTED_PLANS:
                raise UnsupportedError(
                    f"`{self._graph.name}` cannot be exported with open sizes: after "
                    f"{len(self._programs)} plans, none serves {self._text(_largest(self._left))}"
                    f"{self._cause}. Fix more of its sizes with `nbp.with_shapes`"
                )
            self._add_for(_largest(self._left))
        return self._result()

    def _text(self, dims: list[int]) -> str:
        pairs = zip(self._graph.inputs, self._spans(), strict=True)
        return ", ".join(f"{v.name}{format_shape(tuple(dims[a:b]))}" for v, (a, b) in pairs)

    def _result(self) -> Covering:
        table, count = np.hstack(self._served), len(self._limits)
        sample = table[:, largest_column(table[:count])]
        if rows := self._cache_rows:
            sample = table[:, np.lexsort([table[:count].sum(0), table[rows].sum(0)])[0]]
        columns = iter(
            zip(table.min(1).tolist(), table.max(1).tolist(), sample.tolist(), strict=True)
        )

        def port(name: str, dtype: DType, rank: int) -> Port:
            sizes = [next(columns) for _ in range(rank)]
            return Port(name, dtype, *(tuple(each[kind] for each in sizes) for kind in range(3)))

        inputs = tuple(port(value.name, value.dtype, rank) for value, rank in self._ranked())
        outputs = self._programs[0].outputs.items()
        return Covering(
            self._programs,
            int(table[-1].max()),
            inputs,
            tuple(port(name, output.dtype, len(output.shape)) for name, output in outputs),
        )
