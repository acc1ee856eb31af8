"""Ops that make or move elements without computing."""

import numpy as np

from nbpasses.formats import spelled_out
from nbpasses.formats.emitter import Ints, Number, rank_of
from nbpasses.formats.onnx.writer.lowering import (
    HALVES,
    SHORT_INTEGERS,
    TO_THE_END,
    Lowering,
    computed_in,
    writes,
)
from nbpasses.ir import Value
from nbpasses.ops.assembly import pad_sources
from nbpasses.ops.dims import axes_in


@writes("reshape", dynamic_attrs="shape")
def reshape(out: Lowering, x: Value, *, shape: Ints, allow_zero: bool) -> Value:
    return out.put("Reshape", x, out.vector(shape), allowzero=allow_zero)


@writes("flatten")
def flatten(out: Lowering, x: Value, *, start: int, stop: int) -> Value:
    if not rank_of(x):
        return out.reshape(x, 1)
    start, stop = start % rank_of(x), stop % rank_of(x) + 1
    if (start, stop) == (1, rank_of(x)):
        return out.put("Flatten", x)
    merged = out("prod", out.vector(out.dims(x, start, stop)), keepdim=True)
    shape = out.ints(out.dims(x, 0, start), merged, out.dims(x, stop))
    return out.put("Reshape", x, out.vector(shape), allowzero=True)


@writes("squeeze unsqueeze", dynamic_attrs="axes")
def squeeze(out: Lowering, x: Value, *, axes: Ints | None) -> Value:
    if axes == ():
        return x
    return out.put(out.node.op.title(), x, None if axes is None else out.vector(axes))


@writes("transpose")
def transpose(out: Lowering, x: Value, *, perm: tuple[int, ...]) -> Value:
    return out.put("Transpose", x, perm=axes_in(perm, len(perm))) if perm[1:] else x


@writes("concat")
def concat(out: Lowering, *parts: Value, axis: int) -> Value:
    return out.put("Concat", *parts, axis=axis)


@writes("split", dynamic_attrs="sections")
def split(
    out: Lowering, x: Value, *, axis: int, sections: Ints | None, parts: int | None
) -> list[Value]:
    results = [out.like(value) for value in out.node.outputs]
    count = len(results) if isinstance(sections, Value) else len(sections or ()) or parts or 0
    results += [out.fresh(x.dtype, None) for _ in range(count - len(results))]
    length = out("gather", out("shape", x), out.constant([axis]))
    if not sections:  # ONNX's own equal parts cannot be empty.
        each = out("divide", out("scale", length, bias=count - 1), out.constant(count))
        ends = out("minimum", out("multiply", each, out.constant(range(count + 1))), length)
        sizes = out(
            "subtract",
            out.vector(out.pick(ends, range(1, count + 1))),
            out.vector(out.pick(ends, range(count))),
        )
    else:
        sizes = out.vector(sections)
        if isinstance(sections, Value) or -1 in sections:
            rest = out("subtract", length, out("sum", out("relu", sizes)))
            sizes = out("where", out("less_than", sizes, out.constant(0)), rest, sizes)
    return out.put_several("Split", [x, sizes], results, axis=axis)


@writes("expand", dynamic_attrs="shape")
def expand(out: Lowering, x: Value, *, shape: Ints) -> Value:
    """In ONNX it is a 1, not a -1, that keeps a dimension."""
    return out.put("Expand", x, out("abs", out.vector(shape)))


@writes("tile", dynamic_attrs="repeats")
def tile(out: Lowering, x: Value, *, repeats: Ints) -> Value:
    return x if repeats == () else out.put("Tile", x, out.vector(repeats))


@writes("pad", dynamic_attrs="pads value")
@computed_in(SHORT_INTEGERS)
def pad(out: Lowering, x: Value, *, pads: Ints, mode: str, value: Number) -> Value:
    if isinstance(pads, tuple):
        rank, grown = len(pads) // 2, tuple(max(0, amount) for amount in pads)
        if grown != pads:  # Runtimes disagree on a cut that meets padding.
            starts = [max(0, -before) for before in pads[:rank]]
            ends = [after if after < 0 else TO_THE_END for after in pads[rank:]]
            if mode == "constant":
                return out(
                    "slice", out("pad", x, pads=grown, value=value), starts=starts, ends=ends
                )
            return out("pad", out("slice", x, starts=starts, ends=ends), pads=grown, mode=mode)
        if not any(pads):
            return x
        for axis, size in enumerate(x.shape or () if mode != "constant" else ()):
            before, after = pads[axis::rank]
            if isinstance(size, int) and 0 < size <= max(before, after):  # They refuse this.
                x = out(
                    "gather", x, out.constant(pad_sources(size, before, after, mode)), axis=axis
                )
                rest = [0 if index % rank == axis else amount for index, amount in enumerate(pads)]
                return out("pad", x, pads=rest, mode=mode)
    filler = out.tensor(value, x.dtype) if mode == "constant" else None
    return out.put("Pad", x, out.vector(pads), filler, mode=mode)


@writes("shape")
def shape_(out: Lowering, x: Value) -> Value:
    return out.put("Shape", x)


@writes("full", dynamic_attrs="shape value")
def full(out: Lowering, *, shape: Ints, value: Number, dtype: str) -> Value:
    return out.put("Expand", out.tensor(value, dtype), out.vector(shape))


@writes("arange", dynamic_attrs="start end step")
def arange(out: Lowering, *, start: Number, end: Number, step: Number, dtype: str) -> Value:
    numbers = start, end, step
    if not all(map(spelled_out.is_integer, numbers)):
        return spelled_out.counted_range(out, numbers, dtype)
    result = out.fresh(np.int64, out.node.output.shape)
    bounds = (out.tensor(number, np.int64) for number in numbers)
    return out.cast(out.put("Range", *bounds, result=result), dtype)


@writes("tril triu", dynamic_attrs="diagonal")
@computed_in(HALVES, dict.fromkeys([*SHORT_INTEGERS, "int32"], "int64"))
def triangle(out: Lowering, x: Value, *, diagonal: Number) -> Value:
    return out.put("Trilu", x, out.tensor(diagonal, np.int64), upper=out.node.op == "triu")


@writes("gaussian uniform", dynamic_attrs="shape")
def random(out: Lowering, *, shape: Ints, seed: int | None, dtype: str, **law: float) -> Value:
    """The standard fixes the distribution, but not the numbers that a seed gives."""
    names = {"mean": "mean", "std": "scale", "min": "low", "max": "high"}
    attrs = {names[name]: float(number) for name, number in law.items()}
    if seed is not None:  # The reader takes the bits of ONNX's seed, which is a float.
        number = np.uint32(seed % 2**32).view(np.float32)
        attrs["seed"] = float(number if 1 <= abs(number) < np.inf else seed)
    kind = "RandomNormalLike" if out.node.op == "gaussian" else "RandomUniformLike"
    like = out("full", shape=shape, dtype=np.result_type(dtype, np.float32).name)
    return out.cast(out.put(kind, like, result=out.fresh(like.dtype, like.shape), **attrs), dtype)


@writes("dropout_mask", dynamic_attrs="ratio training")
def dropout_mask(out: Lowering, x: Value, *, ratio: Number, training: Number, seed: int) -> Value:
    inputs = [out.cast(x, np.float32), out.tensor(ratio, np.float32), out.tensor(training, bool)]
    results = [out.fresh(np.float32, x.shape), out.like(out.node.output)]
    return out.put_several("Dropout", inputs, results, seed=seed)[1]
