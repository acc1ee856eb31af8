"""Turn one convolution or matrix product into calls that fill the kernel's tiles."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from nbpasses.ir.sizes import is_open, typical
from nbpasses.ir.sizes.extremes import extremes
from nbpasses.kernels.common.epilogue import Epilogue
from nbpasses.kernels.common.images import MAX_TAPS
from nbpasses.kernels.emit.records import Operand, Slide
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.conv import shares_vectors
from nbpasses.kernels.kinds.conv.code import (
    DOT,
    PAIRED,
    WIDENED,
    ConvArgs,
    block_pixels,
    conv,
)
from nbpasses.kernels.kinds.conv.panels import Matrix, panels_for
from nbpasses.kernels.kinds.conv.sliding import Sliding
from nbpasses.kernels.launch import Call
from nbpasses.plan.steps import EpilogueOp, Step
from nbpasses.tuning.kernels import (
    FEW_LANES,
    FEW_PARTS,
    MANY_LANES,
    MANY_PIXELS,
)

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def is_stem(depth: int, inside: int) -> bool:
    """Whether joining a row of taps saves more than separate calls for the borders cost."""
    return depth < FEW_LANES and typical(inside) >= MANY_LANES


@dataclass(frozen=True)
class Product:
    """`shape` is the result's [item, row, column, filter]."""

    x: Operand
    y: Operand
    weight: Matrix | Operand
    epilogue: Epilogue
    shape: Sequence[int]
    depth: int
    groups: int = 1
    rows: Slide = Slide()  # noqa: RUF009
    columns: Slide = Slide()  # noqa: RUF009
    layers: Slide = Slide()  # noqa: RUF009
    is_widened: bool = field(default=False, kw_only=True)

    @property
    def _line_count(self) -> int:
        return int(self.layers.taps * self.rows.taps)

    @property
    def _is_dot(self) -> bool:
        """Where the pixels of a row can fill the lanes, that is better for shallow inputs."""
        if isinstance(self.weight, Operand):
            return self.shape[3] == 1 and self.weight.column == 4 == self.x.channel
        return self.shape[3] == 1 and self.depth >= (
            FEW_PARTS if self.shape[2] == 1 else MANY_LANES
        )

    def _cut(self, start: int, stop: int) -> Product:
        """These columns of the result. Operands of the epilogue would need cutting too."""
        return replace(
            self,
            y=self.y._replace(offset=self.y.offset + start * self.y.column),
            shape=(*self.shape[:2], stop - start, self.shape[3]),
            columns=self.columns.from_window(start),
        )

    def _widened(self) -> Iterator[Product]:
        """With very few filters, several pixels count as one, so that results fill the vectors."""
        (*outer, count, filters), columns = self.shape, self.columns
        pixels = TARGET.lanes // filters
        taps = columns.taps + (pixels - 1) * columns.stride
        fits = (
            pixels > 1 and typical(count) >= 4 * pixels and 0 < taps * self._line_count <= MAX_TAPS
        )
        if (
            self._is_dot
            or not fits
            or self.y.column != 4 * filters
            or columns.stride > columns.taps
        ):
            yield self
            return
        assert isinstance(self.weight, Matrix)
        yield replace(
            self,
            y=self.y._replace(column=self.y.column * pixels),
            weight=self.weight.side_by_side(pixels, columns.stride),
            shape=(*outer, count // pixels, filters * pixels),
            columns=columns._replace(taps=taps, stride=columns.stride * pixels, dilation=1),
            is_widened=True,
        )
        yield self._cut(count - count % pixels, count)

    @property
    def _is_paired(self) -> bool:
        """A small product would not repay compiling another kernel."""
        few = (
            not is_open(self.shape[3])
            and 1 < self.shape[3] <= TARGET.lanes // 2
            and self.groups == 1
        )
        large = typical(math.prod(self.shape[:3])) >= MANY_PIXELS
        return few and large and self.depth % 2 == 0 and isinstance(self.weight, Matrix)

    def _deepened(self, taps: int) -> Product:
        """The channels of this many neighbouring pixels count as those of one."""
        return replace(self, x=self.x._replace(channel=4), depth=self.depth * taps)

    def _joined(self, may_cut: bool) -> Iterator[Product]:
        """Away from the padding, a row of taps is one run of memory, which needs one address."""
        count, columns = self.shape[2], self.columns
        start, stop = columns.unpadded(count)
        worth_cutting = may_cut and is_stem(self.depth, stop - start)
        adjacent = self.x.column == 4 * self.depth or columns.size == 1
        if not adjacent or not (stop - start == count or worth_cutting):
            yield self
            return
        inner = self._cut(start, stop)
        yield replace(inner._deepened(columns.taps), columns=inner.columns._replace(taps=1))
        yield from (self._cut(0, start), self._cut(stop, count))

    def _joined_rows(self) -> Product:
        """The same down an image of one column that lies whole in memory."""
        rows, columns, count = self.rows, self.columns, self.shape[1]
        whole = (self.x.row, self.x.ring, self.x.first_row) == (4 * self.depth, rows.size, 0)
        plain = (columns.size, columns.taps, columns.before, self.shape[2]) == (1, 1, 0, 1)
        if not (whole and plain and rows.taps > rows.dilation == self.groups == 1):
            return self
        after = (count - 1) * rows.stride + rows.taps - rows.size - rows.before
        if any(extremes(padding)[1] > 0 for padding in (rows.before, after)):
            return self
        return replace(self._deepened(rows.taps), rows=rows._replace(taps=1))

    def window_calls(
        self, binder: Binder, step: Step, epilogue_ops: Sequence[EpilogueOp]
    ) -> Iterator[Call]:
        """`calls`, for a convolution: its taps may first be regrouped."""
        filters = self.shape[3] // self.groups
        packed = isinstance(self.weight, Matrix)
        if shares_vectors(self.groups, self.depth, filters, TARGET.lanes) and (
            packed or self.depth == 1
        ):
            windows = self.rows, self.columns, self.layers
            sliding = Sliding(self.x, self.y, self.epilogue, self.shape, *windows)
            yield sliding.convolve(binder, step, self.weight, self.depth, filters)
            return
        products, may_cut = [self], all(epilogue_op.operand is None for epilogue_op in epilogue_ops)
        if (
            self.groups == 1
            and self.columns.taps
            and (self.columns.dilation == 1 or self.columns.taps == 1)
        ):
            widened = self._widened() if may_cut and packed else [self]
            products = [part for product in widened for part in product._joined(may_cut)]
        for product in products:
            if product.shape[2]:
                yield from product._joined_rows().calls(binder, step)

    def calls(self, binder: Binder, step: Step) -> Iterator[Call]:
        items, rows, columns, filters = self.shape
        filters //= self.groups
        taps = self._line_count * self.columns.taps
        special = DOT if self._is_dot else PAIRED if self._is_paired else None
        special = WIDENED if self.is_widened else special
        given = self.weight
        weight = given.address(binder, special) if isinstance(given, Matrix) else given
        zeros = binder.filled(0, self.depth * self.groups if taps > 1 or self._pads() else 1)
        for panels in panels_for(filters):
            count = panels.count * self.groups
            args = ConvArgs(
                self.x,
                self.y,
                Operand(offset=weight) if isinstance(weight, int) else weight,
                self.rows,
                self.columns,
                self.epilogue,
                items,
                self.depth // 2 if special == PAIRED else self.depth,
                filters,
                panels.first,
                panels.count,
                block_pixels(taps, self.epilogue, 4 * self.depth, panels.vectors),
                zeros,
                self.layers,
            )
            split = binder.sharing.split(step, rows, columns, count)
            vectors = panels.vectors if special is None else special
            variant = (conv, vectors, isinstance(weight, int))
            yield Call(variant, args, rows, columns, count, split)
            if isinstance(weight, int):
                weight += count * (taps * self.depth + 1) * panels.vectors * TARGET.vector_bytes

    def _pads(self) -> bool:
        return {self.layers, self.rows, self.columns} != {Slide()}
