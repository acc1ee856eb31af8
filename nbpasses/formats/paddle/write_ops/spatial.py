"""Convolutions and pools."""

from typing import Any

import numpy as np

from nbpasses.formats.emitter import (
    require,
    size_of,
)
from nbpasses.formats.paddle.lowering import Lowering, writes
from nbpasses.formats.paddle.read_ops.spatial import pool_mismatch
from nbpasses.ir import Value, is_static
from nbpasses.ops.windows import windows


def _geometry(x: Value, kernel: tuple[int, ...], attrs: dict[str, Any]) -> dict[str, Any]:
    top, left, bottom, right = attrs["padding"]
    algorithm = "EXPLICIT"
    if attrs.get("auto_pad") == "same_upper" and attrs["dilation"] == (1, 1):
        algorithm = "SAME"
    elif attrs.get("auto_pad"):
        shape = (1, 1, size_of(x, 2), size_of(x, 3))
        rows, columns = windows(shape, **attrs | {"kernel": kernel})
        top, left, bottom, right = rows.before, columns.before, rows.after, columns.after
    paddings = (top, left) if (top, left) == (bottom, right) else (top, bottom, left, right)
    named = {"strides": attrs["stride"], "paddings": paddings, "padding_algorithm": algorithm}
    return named | {"data_format": "NCHW"}


@writes("conv2d conv2d_transpose")
def convolution(
    out: Lowering, x: Value, weight: Value, bias: Value | None = None, **attrs: Any
) -> Value:
    kind, kernel = out.node.op, (size_of(weight, 2), size_of(weight, 3))
    named = _geometry(x, kernel, attrs) | {
        "dilations": attrs["dilation"],
        "groups": attrs["groups"],
    }
    if kind == "conv2d_transpose":
        extra = attrs["output_padding"]
        named |= {"output_padding": extra if any(extra) else (), "output_size": ()}
    elif attrs["groups"] > 1 and size_of(weight, 1) == 1:
        kind = "depthwise_conv2d"
    result = out.put(kind, named, "Output", Input=x, Filter=out.private(weight))
    if bias is None:
        return result
    return out.put("elementwise_add", {"axis": 1}, X=result, Y=out.private(bias))


_PLAIN_POOL = {"ceil_mode": False, "exclusive": True, "global_pooling": False, "adaptive": False}


@writes("pool2d")
def pool2d(out: Lowering, x: Value, **attrs: Any) -> Value:
    require(attrs["dilation"] == (1, 1), "Paddle's has no dilation")
    is_padded = any((*attrs["padding"], attrs["auto_pad"]))
    overhangs = _overhangs(x, attrs)
    counts_whole = attrs["count_overhang"] and attrs["count_padding"] and attrs["mode"] == "avg"
    attrs["count_overhang"] &= overhangs
    attrs["count_padding"] &= attrs["mode"] == "avg" and (is_padded or attrs["count_overhang"])
    if attrs["auto_pad"]:
        attrs["ceil_mode"] = False
    # oneDNN counts the part of a last window that lies beyond the padding, and refuses a window
    # that overhangs outside ceil mode.
    misleads = overhangs and x.is_static and (attrs["count_padding"] or not attrs["ceil_mode"])
    if pool_mismatch(x, attrs) or misleads or attrs["count_overhang"]:
        return _spelled_out(out, x, attrs)
    named = _PLAIN_POOL | _geometry(x, attrs["kernel"], attrs)
    named |= {"ksize": attrs["kernel"], "pooling_type": attrs["mode"]}
    named |= {"ceil_mode": bool(attrs["ceil_mode"]), "exclusive": not attrs["count_padding"]}
    result = out.put("pool2d", named, X=x)
    if counts_whole and not attrs["auto_pad"] and isinstance(sizes := out.dims(x, 2), Value):
        # Paddle leaves out what a window overhangs, which happens if the input turns out smaller.
        pads = out.constant(np.reshape(attrs["padding"], (2, 2)).sum(axis=0))
        taps = out.constant(attrs["kernel"])
        met = out.cast(out("minimum", out("add", sizes, pads), taps), x.dtype)
        share = out("divide", out("prod", met), out.constant(np.prod(attrs["kernel"]), x.dtype))
        return out("multiply", result, share)
    return result


def _overhangs(x: Value, attrs: dict[str, Any]) -> bool:
    """Whether a window passes the end of the padding. For unknown sizes, only ceil mode counts."""
    sizes = (x.shape or ())[2:]
    if not is_static(sizes):
        return bool(attrs["ceil_mode"])
    attrs = attrs | {"count_overhang": False}
    return any(w.overhang for w in windows((1, 1, *sizes), **attrs))


def _spelled_out(out: Lowering, x: Value, attrs: dict[str, Any]) -> Value:
    """The same pool with no ceil mode, and with any padding that counts made real."""
    padding, extra = attrs["padding"], [0, 0]
    if attrs["auto_pad"] or attrs["ceil_mode"] or _overhangs(x, attrs):
        both = windows((1, 1, size_of(x, 2), size_of(x, 3)), **attrs)
        padding = (*(w.before for w in both), *(w.after for w in both))
        extra = [w.overhang for w in both]
    if attrs["count_padding"]:
        x, padding = out("pad", x, pads=(0, 0, *padding[:2], 0, 0, *padding[2:])), (0, 0, 0, 0)
    padding = (*padding[:2], padding[2] + extra[0], padding[3] + extra[1])
    plain = {"padding": padding, "ceil_mode": False, "count_padding": False, "auto_pad": None}
    return out("pool2d", x, **attrs | plain | {"count_overhang": False})


@writes("adaptive_pool2d")
def adaptive_pool2d(out: Lowering, x: Value, *, size: tuple[int, int], mode: str) -> Value:
    named = _PLAIN_POOL | _geometry(x, size, {"stride": (1, 1), "padding": (0, 0, 0, 0)})
    if mode == "max" and size != (1, 1):  # Paddle's plain op gets this wrong.
        named = {key: named[key] for key in ("strides", "paddings", "global_pooling")}
        result = out.like(out.node.output)
        outputs = {"Out": result, "Mask": out.fresh(np.int32, result.shape)}
        return out.put(
            "max_pool2d_with_index", named | {"ksize": size, "adaptive": True}, outputs, X=x
        )
    named |= {"global_pooling": True} if mode == "max" else {"adaptive": True}
    return out.put("pool2d", named | {"ksize": size, "pooling_type": mode}, X=x)
