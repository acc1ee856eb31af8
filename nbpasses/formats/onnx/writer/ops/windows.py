"""Convolutions and pools, over any number of axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbpasses.formats.emitter import (
    Number,
    fixed,
    rank_of,
    require,
    size_of,
)
from nbpasses.formats.onnx.writer.lowering import (
    AS_FLOATS,
    HALVES,
    Lowering,
    computed_in,
    writes,
)
from nbpasses.ir import UNKNOWN, Value


@dataclass(frozen=True)
class _Padding:
    """One entry for each spatial axis. They are constants wherever the sizes are."""

    before: Value
    after: Value
    #: How far the last window passes the end of the padding; negative if it stops short of it.
    overhang: Value


def _padding(out: Lowering, x: Value, taps: Sequence[int], attrs: dict[str, Any]) -> _Padding:
    """`ops.windows.window`, as nodes."""
    sizes, step = out.vector(out.dims(x, 2)), out.constant(attrs["stride"])
    span = out.constant((np.array(taps) - 1) * attrs["dilation"] + 1)
    before, after = (out.constant(side) for side in np.reshape(attrs["padding"], (2, -1)))

    def spare(length: Value) -> Value:
        """What it lacks of a multiple of the stride."""
        return out("remainder", out("scale", length, scale=-1), step)

    if attrs["auto_pad"]:
        total = out("relu", out("add", out("subtract", span, step), spare(sizes)))
        half = out("divide", total, out.constant(2))
        halves = half, out("subtract", total, half)
        before, after = halves[:: 1 if attrs["auto_pad"] == "same_upper" else -1]
    room = out("subtract", out("add", sizes, out("add", before, after)), span)
    if attrs.get("ceil_mode"):
        last = out("add", room, spare(room))
        starts_inside = out("less_than", last, out("add", sizes, before))
        last = out("where", starts_inside, last, out("subtract", last, step))
    else:
        last = out("subtract", room, out("remainder", room, step))
    return _Padding(before, after, out("subtract", out("relu", last), room))


def _padded(out: Lowering, x: Value, before: Value, after: Value, filler: Number) -> Value:
    return out("pad", x, pads=out.ints(0, 0, before, 0, 0, after), value=filler)


def _is_plain_same(taps: Sequence[int], attrs: dict[str, Any]) -> bool:
    """ONNX Runtime's `auto_pad` takes no dilation, and may cut where a stride leaves gaps."""
    return max(attrs["dilation"]) == 1 and bool(np.all(np.array(taps) >= attrs["stride"]))


def conv_geometry(
    out: Lowering, x: Value, weight: Value, filler: Number, **attrs: Any
) -> tuple[Value, dict[str, Any]]:
    """The input, padded with `filler` if no attribute can say it, and ONNX's attributes."""
    named = {"strides": attrs["stride"], "dilations": attrs["dilation"], "group": attrs["groups"]}
    if not attrs["auto_pad"]:
        return x, named | {"pads": attrs["padding"]}
    taps = [size_of(weight, axis) for axis in range(2, rank_of(weight))]
    if _is_plain_same(taps, attrs):
        return x, named | {"auto_pad": attrs["auto_pad"].upper()}
    padding = _padding(out, x, taps, attrs)
    return _padded(out, x, padding.before, padding.after, filler), named


@writes("conv2d conv_nd")
@computed_in(AS_FLOATS)
def conv(out: Lowering, x: Value, weight: Value, *bias: Value, **attrs: Any) -> Value:
    x, geometry = conv_geometry(out, x, weight, 0, **attrs)
    return out.put("Conv", x, weight, *bias, **geometry)


@writes("conv2d_transpose conv_nd_transpose")
@computed_in(AS_FLOATS)
def conv_transpose(out: Lowering, x: Value, weight: Value, *bias: Value, **attrs: Any) -> Value:
    extra, stride = attrs.get("output_padding"), attrs["stride"]
    if extra and np.any(np.array(extra) >= stride):  # ONNX's must be less than the stride.
        whole = out(
            out.node.op, x, weight, **attrs | {"output_padding": (0, 0), "padding": (0,) * 4}
        )
        top, left, bottom, right = attrs["padding"]
        result = out(
            "pad", whole, pads=(0, 0, -top, -left, 0, 0, extra[0] - bottom, extra[1] - right)
        )
        return out("add", result, out.reshape(bias[0], -1, 1, 1)) if bias else result
    named = {"strides": stride, "dilations": attrs["dilation"], "group": attrs["groups"]}
    named |= {"pads": attrs.get("padding"), "output_padding": extra}
    return out.put("ConvTranspose", x, weight, *bias, **named)


def _may_start_in_padding(attrs: dict[str, Any]) -> bool:
    """Whether, in ceil mode and at some size, a last window starts past the input's end."""
    spans = (np.array(attrs["kernel"]) - 1) * attrs["dilation"] + 1
    return bool(np.any(np.reshape(attrs["padding"], (2, -1))[1] + attrs["stride"] > spans))


def _pool_attrs(out: Lowering, x: Value, attrs: dict[str, Any]) -> dict[str, Any] | None:
    """The attributes that give ONNX's pool the same windows and divisors, if there are any."""
    kernel, counts = attrs["kernel"], attrs["count_padding"] and attrs["mode"] == "avg"
    padding = _padding(out, x, kernel, attrs)
    overhang = fixed(padding.overhang)
    if overhang is not None:  # Inference and the runtimes disagree on ceil mode, so it is avoided.
        if counts and overhang.max() > 0 and not attrs["count_overhang"]:
            return None
        after = out("relu", out("add", padding.after, padding.overhang))
        is_as_given = overhang.max() <= 0 and np.all(-overhang < attrs["stride"])
        named: dict[str, Any] = {
            "pads": out.ints(padding.before, padding.after if is_as_given else after)
        }
    elif counts and attrs["count_overhang"] and (attrs["ceil_mode"] or max(attrs["stride"]) > 1):
        return None
    elif attrs["auto_pad"]:
        return {"auto_pad": attrs["auto_pad"].upper()} if _is_plain_same(kernel, attrs) else None
    elif attrs["ceil_mode"] and _may_start_in_padding(attrs):
        return None  # We leave such a window out, and ONNX's shape inference does not.
    else:
        named = {"pads": attrs["padding"], "ceil_mode": attrs["ceil_mode"]}
    # ONNX Runtime refuses padding that is as wide as the kernel.
    return named if np.all(np.reshape(named["pads"], (2, -1)) < kernel) else None


@writes("pool2d pool_nd")
@computed_in(HALVES, AS_FLOATS)
def pool(out: Lowering, x: Value, **attrs: Any) -> Value:
    mode, kernel = attrs["mode"], attrs["kernel"]
    if mode == "sum":
        whole = {"mode": "avg", "count_padding": True, "count_overhang": True}
        return out("scale", out(out.node.op, x, **attrs | whole), scale=math.prod(kernel))
    if not (any(attrs["padding"]) or attrs["auto_pad"] or attrs["count_overhang"]):
        attrs["count_padding"] = False  # ONNX's pads can then stand for a window's overhang.
    named = {"kernel_shape": kernel, "strides": attrs["stride"], "dilations": attrs["dilation"]}
    native = _pool_attrs(out, x, attrs)
    if mode == "argmax":
        require(native is not None, "ONNX Runtime takes no such padding")
        results = [out.fresh(x.dtype, out.node.output.shape), out.like(out.node.output)]
        _, places = out.put_several("MaxPool", [x], results, **named, **native or {})
        return out("remainder", places, out("prod", out.vector(out.dims(x, 2))))
    kind = "MaxPool" if mode == "max" else "AveragePool"
    if native is not None:
        counts = attrs["count_padding"] if mode == "avg" else None
        return out.put(kind, x, **named, **native, count_include_pad=counts)
    padding = _padding(out, x, kernel, attrs)
    before, after = padding.before, out("add", padding.after, padding.overhang)
    result = out.put(kind, _padded(out, x, before, after, -np.inf if mode == "max" else 0), **named)
    if mode == "max" or (attrs["count_padding"] and attrs["count_overhang"]):
        return result
    # That average counts every tap. The same average of ones gives the share that should count.
    ones = out("full", shape=out.ints(1, 1, out.dims(x, 2)), value=1, dtype=x.dtype.name)
    if attrs["count_padding"]:
        ones = _padded(out, ones, before, padding.after, 1)
        before, after = out.constant([0] * len(kernel)), padding.overhang
    shares = out.fresh(x.dtype, (1, 1, *[UNKNOWN] * len(kernel)))
    out.put(kind, _padded(out, ones, before, after, 0), result=shares, **named)
    return out("divide", result, shares)


@writes("adaptive_pool2d")
@computed_in(AS_FLOATS)
def adaptive_pool2d(out: Lowering, x: Value, *, size: tuple[int, int], mode: str) -> Value:
    if size == (1, 1):
        return out.put("GlobalMaxPool" if mode == "max" else "GlobalAveragePool", x)
    lengths = out.dims(x, 2)
    if isinstance(lengths, tuple) and not np.remainder(lengths, size).any():
        kernel = np.floor_divide(lengths, size)
        return out("pool2d", x, kernel=kernel, stride=kernel, mode=mode)
    for axis, count in enumerate(size, 2):
        edges = out(
            "multiply", out.vector(out.pick(lengths, [axis - 2])), out.constant(range(count + 1))
        )
        starts = out("divide", edges, out.constant(count))
        ends = out("divide", out("scale", edges, bias=count - 1), out.constant(count))
        bins = [
            out(
                "slice", x, starts=out.pick(starts, [i]), ends=out.pick(ends, [i + 1]), axes=(axis,)
            )
            for i in range(count)
        ]
        over = {"axes": (axis,), "keepdim": True}
        pooled = (out("max" if mode == "max" else "mean", each, **over) for each in bins)
        x = out("concat", *pooled, axis=axis)
    return x
