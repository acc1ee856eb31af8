"""Both products of attention on 16-bit integers, two of which share each lane.

They use as many bits as keep their sums within 32. Keys have a scale for each chunk; values, for
each feature of a chunk; queries and shares, for each query. A NaN or an infinity makes its scale
NaN. A head's keys and values stay in the scratch for as long as blocks of queries use them.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from llvmlite import ir

from nbpasses.kernels.common.stored_rows import Stored
from nbpasses.kernels.emit.access import load, load_splat, store
from nbpasses.kernels.emit.control import Variable, loop, when
from nbpasses.kernels.emit.dots import WHOLE, bits_as_floats, bits_of, dot_shorts, words
from nbpasses.kernels.emit.elements import as_floats
from nbpasses.kernels.emit.functions import across_lanes
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Index, Int, Vector, builder, integer, select, vector_of
from nbpasses.kernels.kinds.attention import STAGED_KEYS
from nbpasses.kernels.kinds.attention.blocks import Block, Keys
from nbpasses.kernels.kinds.attention.factors import Product, Rows, WidenedFactors, chunks, padded
from nbpasses.ops.blocks import LEAST_RADIUS


class _Staged(NamedTuple):
    """The addresses of one chunk's parts."""

    key_scale: Int
    value_scales: Int
    keys: Int
    values: Int


class IntegerFactors(WidenedFactors):
    def __init__(self, keys_as: Stored, values_as: Stored) -> None:
        super().__init__(keys_as, values_as)
        # What is staged: the addresses of a head's keys and values, and a range of those.
        self._key, self._value, self._first, self._stop = (Variable(integer(0)) for _ in range(4))

    def begin(self, block: Block, head: Int, area: Int) -> None:
        super().begin(block, head, area)
        self._key_stride, self._pair_stride = (
            padded(self.args.depth) * 2,
            padded(self.args.width) * 4,
        )
        self._query_scales = self._pair_lines(block.turned, self.args.depth)

    def _staged(self, first: Int) -> _Staged:
        scales = TARGET.vector_bytes + self._pair_stride
        keys, values = STAGED_KEYS * self._key_stride, STAGED_KEYS // 2 * self._pair_stride
        start = self.area + (first - self._first.value) // STAGED_KEYS * (scales + keys + values)
        return _Staged(start, start + TARGET.vector_bytes, start + scales, start + scales + keys)

    def _stage(self, keys: Keys) -> None:
        """Round these keys and their values into the scratch, unless they are there already."""
        same_keys = self._key.value.equals(self.first_key)
        same_values = self._value.value.equals(self.first_value)
        is_covered = self._first.value.equals(keys[0]) & (keys[1] <= self._stop.value)
        with when(~(same_keys & same_values & is_covered)):
            self._key.value, self._value.value = self.first_key, self.first_value
            self._first.value, self._stop.value = keys
            for chunk in chunks(keys):
                staged, values = self._staged(chunk[0]), self.value_rows(chunk)
                store(
                    _round_keys(self.key_rows(chunk), staged.keys, self._key_stride),
                    staged.key_scale,
                )
                for feature, read in values.columns():
                    scale = _pair(
                        read, values.number, staged.values + feature * 4, self._pair_stride
                    )
                    store(scale, staged.value_scales, feature * 4)

    def _pair_lines(self, lines: Int, count: Int) -> list[Vector]:
        """Round lines of the block in place. Gives the scale of each vector of queries."""
        pitch = self.block.pitch

        def read(start: Int, line: Int) -> Vector:
            return load(start, line * pitch)

        starts = (lines + offset for offset in self.block.offsets)
        return [_pair(partial(read, start), count, start, pitch) for start in starts]

    def scores(self, keys: Keys) -> Iterator[Product]:
        self._stage(keys)
        steps, strides = self.args.depth.divided_up(2), (self._key_stride, 4)
        for chunk in chunks(keys):
            staged = self._staged(chunk[0])
            scales = [load(staged.key_scale) * scale for scale in self._query_scales]
            start, finish = (
                staged.keys - chunk[0] * self._key_stride,
                partial(_scaled, scales, None),
            )
            yield Product(chunk, steps, start, strides, self.block.turned, _dot, finish)

    def aligned(self, keys: Keys) -> Keys:
        """Values are staged in pairs."""
        return keys[0] - (keys[0] - self._first.value) % 2, keys[1]

    def mixes(self, keys: Keys) -> Iterator[Product]:
        features, strides = (0, self.args.width), (4, self._pair_stride)
        for start, stop in chunks((keys[0] - (keys[0] - self._first.value) % STAGED_KEYS, keys[1])):
            staged, first = self._staged(start), start.at_least(keys[0])
            values = staged.values + (first - start) // 2 * self._pair_stride
            lines, count = self.block.line(first), stop - first
            finish = partial(_scaled, self._pair_lines(lines, count), staged.value_scales)
            yield Product(features, count.divided_up(2), values, strides, lines, _dot, finish)


def _dot(first: Vector, second: Vector, total: Vector) -> Vector:
    return bits_as_floats(dot_shorts(bits_of(total), bits_of(first), bits_of(second)))


def _scaled(
    of_queries: list[Vector], of_rows: Int | None, total: Vector, row: Int, column: int
) -> Vector:
    product = as_floats(bits_of(total)) * of_queries[column]
    return product if of_rows is None else product * load_splat(of_rows, row * 4)


def _round_keys(rows: Rows, target: Int, stride: Int) -> Vector:
    """Gives their scale."""
    largest = Variable(words(0))
    for _, read in rows.columns():
        largest.value = largest.value.at_least(_largest(read, rows.number))
    factor, scale = _scaling(across_lanes(bits_as_floats(largest.value), _larger_bits), rows.width)
    for feature, read in rows.columns():
        for row in loop(0, rows.number):
            codes = builder().trunc(_rounded(read(row), factor).raw, vector_of(ir.IntType(16)))
            store(Int(codes), target + row * stride, feature * 2)
    return scale


def _larger_bits(first: Vector, second: Vector) -> Vector:
    return bits_as_floats(bits_of(first).at_least(bits_of(second)))


def _largest(read: Callable[[Int], Vector], count: Int) -> Int:
    """The bits of each lane's largest magnitude. As an integer, a NaN is larger than any."""
    largest = Variable(words(0))
    for row in loop(0, count, 2):
        first, second = (bits_of(abs(read(at))) for at in (row, (row + 1).at_most(count - 1)))
        largest.value = largest.value.at_least(first.at_least(second))
    return largest.value


def _scaling(radius: Vector, terms: Int) -> tuple[Vector, Vector]:
    """The factor that makes integers for a sum of so many `terms`, and its inverse."""
    levels = (2.0**31 / terms.at_least(2).to_vector()).call("sqrt") - 2
    return levels / radius.at_least(LEAST_RADIUS), radius / levels + radius * 0


def _rounded(x: Vector, factor: Vector) -> Int:
    """In the low 16 bits."""
    return bits_of(x.fma(factor, WHOLE))


def _pair(read: Callable[[Int], Vector], count: Int, target: Int, stride: Index) -> Vector:
    """Round rows 2i and 2i + 1 into the halves of row i of `target`. Gives each lane's scale."""
    factor, scale = _scaling(bits_as_floats(_largest(read, count)), count)
    for pair in loop(0, count.divided_up(2)):
        is_whole = pair * 2 + 1 < count
        low = _rounded(read(pair * 2), factor).apply("and_", 0xFFFF)
        high = _rounded(read((pair * 2 + 1).at_most(count - 1)), select(is_whole, factor, 0))
        store(low.apply("or_", high.apply("shl", 16)), target, pair * integer(stride))
    return scale
