"""Graphs that are just large enough to reach each path of each kernel."""

from functools import cache, partial

import numpy as np

import nbpasses as nbp
from tests.memory.plans import banded_plan
from tests.runtime.kernel_graphs import (
    assignment,
    attention,
    best,
    binary,
    boxes,
    choice,
    colours,
    conv,
    conv_transpose,
    entries,
    given_weight,
    integers,
    layer_norm,
    linear,
    norm,
    points,
    put,
    recurrent,
    rotary,
    scatter,
    scores,
    signal,
    through_bytes,
    through_halves,
    unary,
    volume,
    warp,
    woven,
)
from tests.support.checks import assert_close, random_array

# Each name starts with the kernel that must run it.
CASES = {}


def add(kernel, write, /, *arguments, **options):
    named = [write.__name__] * (write.__name__ not in (kernel, "conv", "unary", "binary", "linear"))
    words = [kernel, *named, *arguments, *(f"{key}={value}" for key, value in options.items())]
    CASES["-".join(map(str, words)).replace(" ", "")] = partial(write, *arguments, **options)


for count in (1, 2, 5, 15, 16, 17, 33, 48, 63, 65, 80, 97, 130, 200):
    add("conv", conv, (1, 19, 9, 12), count, 1, fused="hardswish")
    add("conv", conv, (2, count, 7, 11), 21, 3, padding=1, fused="residual")
    if count > 1:
        add("depthwise", conv, (2, count, 9, 14), count, 3, groups=count, padding=1, fused="gate")
for taps, stride in ((3, 1), (3, 2), (7, 2)):
    add("conv", conv, (1, 3, 17, 75), 24, taps, stride=stride, padding=taps // 2, fused="gate")
add("conv", conv, (1, 1, 9, 70), 8, 5, padding=(0, 3, 1, 0), fused="residual")
add("conv", conv, (1, 3, 11, 41), 32, 3, stride=2)
add("conv", conv, (1, 24, 8, 64), 1, 1)
add("conv", conv, (2, 5, 8, 77), 1, 3, padding=1, fused="hardswish")
add("conv", conv, (1, 20, 9, 131), 3, 5, stride=2, padding=(2, 3, 0, 1))
add("conv", conv, (1, 3, 9, 300), 2, 7, padding=3)
add("conv", conv, (1, 9, 9, 70), 7, 2, stride=(1, 3))
add("conv", conv, (1, 4, 20, 1), 4, 3, padding=1)
add("conv", conv, (1, 8, 8, 40), 2, (3, 1), padding=(1, 0, 1, 0))
add("conv", conv, (1, 16, 9, 16), 4, 1, padding=(1, 0, 2, 0))
add("conv", conv, (1, 16, 9, 16), 4, 1, stride=(2, 1))
add("conv", conv, (1, 3, 18, 40), 2, (3, 1), dilation=2)
add("conv", conv, (1, 1100, 5, 30), 70, 1, stride=2)
add("conv", conv, (1, 24, 13, 15), 72, 3, groups=4, padding=1, fused="gate")
add("conv", conv, (1, 6, 13, 15), 18, 3, groups=6, stride=2)
add("conv", conv, (1, 160, 6, 7), 160, 1, groups=2, fused="residual")
add("conv", conv, (1, 20, 15, 17), 20, 3, dilation=(3, 2), padding=(3, 0, 1, 4))
add("conv", conv, (1, 20, 5, 33), 20, (1, 7), padding=(0, 3, 0, 3))
add("conv", conv, (1, 5, 23, 23), 9, 11, stride=4, padding=2, fused="residual")
add("conv", conv, (2, 3, 48, 80), 72, 16, stride=16)
add("conv", conv, (1, 3, 45, 61), 20, 14, stride=14)

for taps, stride, width in ((3, 2, 31), (5, 1, 14), (5, 2, 40), (7, 1, 9), (9, 3, 29), (2, 1, 2)):
    add("depthwise", conv, (1, 40, 15, width), 40, taps, groups=40, stride=stride, padding=1)
for width, taps, stride, padding in ((2, 5, 1, 2), (6, 3, 2, (1, 0, 1, 2)), (12, 5, (1, 2), 2)):
    window = {"stride": stride, "padding": padding, "fused": "residual"}
    add("depthwise", conv, (2, 21, 40, width), 21, taps, groups=21, **window)
    add("conv", conv, (2, 5, 40, width), 21, taps, **window)
add("depthwise", conv, (1, 24, 12, 37), 24, 3, groups=24, dilation=2, fused="residual")
add("depthwise", conv, (1, 24, 12, 37), 24, 5, groups=24, stride=(2, 1), padding=(0, 4, 3, 1))

# Small images waste too much of a 4x4 patch, and so get 2x2 ones.
for size, shape in ((2, (13, 13)), (4, (27, 30))):
    for items, depth, count, padding, fused in (
        (1, 16, 16, 1, None),
        (2, 37, 70, 1, "residual"),
        (1, 24, 128, (0, 2, 2, 1), "gate"),
        (1, 64, 41, (2, 1, 0, 1), "hardswish"),
    ):
        options = {"padding": padding, "fused": fused, "room": 2**18}
        own = (items, depth, *shape)
        add(f"winograd{size}", conv, own, count, 3, **options)

add("conv_transpose", conv_transpose, (1, 24, 9, 16), 24, 2, stride=2, fused="hardswish")
add("conv_transpose", conv_transpose, (1, 24, 9, 37), 1, 2, stride=2)
add("conv_transpose", conv_transpose, (1, 5, 6, 70), 3, 3, padding=1)
add("conv_transpose", conv_transpose, (1, 5, 6, 70), 3, 4, stride=2, padding=1)
add("conv_transpose", conv_transpose, (2, 17, 7, 9), 35, 2, stride=2, fused="residual")
add("conv_transpose", conv_transpose, (1, 20, 7, 9), 70, 4, stride=2, padding=1, fused="gate")
add("conv_transpose", conv_transpose, (1, 9, 7, 9), 5, 3, stride=2, padding=1, output_padding=1)
add("conv_transpose", conv_transpose, (1, 12, 6, 5), 18, 2, stride=3, groups=3)
add("conv_transpose", conv_transpose, (1, 8, 6, 8), 2, 3, stride=(1, 2), dilation=2)
add("conv_transpose", conv_transpose, (1, 8, 6, 8), 2, 1, stride=2, output_padding=1)

for channels, groups, filters, stride in (
    (40, 20, 40, 1),
    (24, 6, 24, 2),
    (40, 5, 40, 1),
    (9, 9, 18, 2),
):
    add("conv", conv, (2, channels, 9, 19), filters, 3, groups=groups, stride=stride, padding=1)
add("conv", conv, (1, 9, 9, 19), 12, (2, 5), groups=3, fused="residual")
add("depthwise", conv, (1, 21, 15, 30), 21, (3, 19), groups=21, padding=(1, 9, 1, 9))
add("conv", conv, (2, 37, 9, 19), 1, 3, padding=1, fused="residual")
add("conv", conv, (2, 2, 700, 1), 21, (200, 1), stride=(30, 1), padding=(100, 0, 7, 0))
add("conv", conv, (1, 3, 20, 21), 5, 15, padding=7)
add("conv", conv_transpose, (2, 9, 23, 1), 3, (24, 1), stride=(8, 1), padding=(5, 0, 2, 0))
add("conv_transpose", conv_transpose, (2, 21, 7, 9), 21, 4, stride=2, padding=1, groups=21)
add("conv_transpose", conv_transpose, (1, 3, 5, 6), 3, 16, stride=8, padding=4)
add("elementwise", signal, "leaky_relu", 7, 7, 0)
add("elementwise", signal, "leaky_relu", 1, 1, 0)
for taps, stride, gap in ((3, 1, 1), (7, 2, 1), (19, 1, 1), (5, 1, 3), (1, 3, 1)):
    sides = (taps // 2 * gap, 0) * 2
    window = {"stride": (stride, 1), "dilation": (gap, 1), "padding": sides}
    add("depthwise", signal, "conv2d", 21, 21, taps, groups=21, **window)
    add("conv", signal, "conv2d", 21, 21 if taps < 7 else 1, taps, **window)
    add(
        "conv_transpose",
        signal,
        "conv2d_transpose",
        21,
        21,
        taps,
        groups=21 if taps > 5 else 1,
        **window,
    )
    add("pool", signal, "pool2d", 21, 21, taps, mode="max" if stride > 1 else "avg", **window)
for kernel, filters, groups in (("conv", 37, 1), ("depthwise", 21, 21)):
    geometry = {"padding": (1, 0, 1, 1, 2, 0), "stride": (1, 2, 1), "groups": groups}
    add(
        kernel,
        volume,
        "conv_nd",
        (2, 21, 7, 6, 9),
        filters,
        (3, 2, 3),
        fused="residual",
        **geometry,
    )
    for taps in ((2, 2, 2), (3, 4, 3)):
        geometry = {"stride": (2, 2, 2), "groups": groups}
        add(
            "conv_transpose",
            volume,
            "conv_nd_transpose",
            (2, 21, 5, 3, 4),
            filters,
            taps,
            **geometry,
        )
add("conv", volume, "conv_nd", (1, 3, 5, 9, 80), 2, (3, 3, 3), padding=(1,) * 6)

for filters, taps, groups in (
    (70, (3, 3), 1),
    (1, (1, 1), 1),
    (3, (2, 3), 1),
    (6, (3, 2), 3),
    (42, (3, 3), 21),
):
    add("conv", given_weight, (2, 21, 9, 70), filters, taps, groups=groups, padding=1)
add("depthwise", given_weight, (2, 21, 9, 19), 21, (5, 5), groups=21)
add("depthwise", given_weight, (2, 21, 40, 1), 21, (9, 1), groups=21)

for left, right in (((3, 19, 45), (45,)), ((45,), (3, 45, 19)), ((3, 19, 45), (3, 45, 1))):
    add("matmul", binary, "matmul", left, right)
for count in (1, 7, 16, 50, 64, 100, 333):
    add("matmul", linear, (2, 37, 45), count, fused="residual")
    add("matmul", binary, "matmul", (3, 19, 33), (3, 33, count))
for queries, keys in (
    ((2, 9, 1, 37), (2, 9, 45, 37)),
    ((2, 9, 7, 16), (2, 1, 32, 16)),
    ((11, 200), (3, 9, 200)),
    ((19, 240), (70, 240)),
):
    add("matmul", scores, queries, keys)
for count in (2, 7):
    add("matmul", linear, (3, 190, 46), count, fused="residual")
    add("conv", conv, (2, 6, 300, 1), count, (5, 1), dilation=(3, 1), padding=(6, 0, 6, 0))
    add("conv", conv, (1, 10, 23, 27), count, 3, padding=1, fused="gate")
for shape, count in (((701, 3), 8), ((2, 9, 37, 4), 3), ((3, 200, 2), 1), ((600, 1), 5)):
    add("matmul", points, shape, count)
add("matmul", linear, (1, 900), 1000)
add("matmul", linear, (300, 24), 40, fused="hardswish")
add("matmul", binary, "matmul", (2, 3, 20, 9), (3, 35, 9), transpose_y=True)
add("matmul", binary, "matmul", (20, 9), (2, 3, 20, 35), transpose_x=True)

for mask in (None, (2, 1, 1, 45), (2, 1, 70, 45), (70, 45), (1, 3, 70, 45), (45,), (70, 1)):
    add("attention", attention, 3, 70, 45, 20, 28, mask)
    add("attention", attention, 3, 70, 45, 20, 28, mask or (1,), biased=True)
add("attention", attention, 2, 33, 130, 64, 64, (2, 1, 1, 130))
add("rotary", rotary, (2, 3, 21, 64), (2, 1, 21, 32))
add("rotary", rotary, (2, 13, 3, 2, 42), (13, 1, 1, 42))
add("attention", attention, 7, 1, 9, 5, 3, (1, 9))
add("attention", attention, 6, 33, 45, 20, 28, None, group=3)
for mask in (None, (2, 1, 1, 150), (1, 14, 3, 150), (3, 1)):
    add("attention", attention, 14, 3, 150, 20, 83, mask, group=7)
add("attention", attention, 4, 2, 70, 64, 64, (2, 70), biased=True, group=2)
add("attention", attention, 3, 1, 1100, 16, 16, (1100,), group=3)
add("attention", attention, 4, 1, 1, 33, 256, None, group=4)
add("attention", attention, 4, 1, 20, 8, 257, None, group=2)

# Planes, and pixels of few channels, are filtered one axis at a time.
for count, layout in ((3, None), (3, "ring"), (37, None), (16, "last"), (37, "ring")):
    image, on = (2, count, 15, 22), {"layout": layout}
    pool, resize = ("pool", "resize") if layout and count > 3 else ("filter", "filter")
    add(pool, unary, "pool2d", image, kernel=3, stride=2, padding=1, ceil_mode=True, **on)
    add(
        pool,
        unary,
        "pool2d",
        image,
        kernel=3,
        mode="avg",
        padding=1,
        count_padding=count == 3,
        **on,
    )
    add(pool, unary, "pool2d", image, kernel=(2, 9), stride=2, mode="avg", ceil_mode=True, **on)
    add(pool, unary, "adaptive_pool2d", image, size=(5, 2), **on)
    add(resize, unary, "interpolate", image, scale=2.0, fused="residual", **on)
    for size in ((37, 31), (6, 50)):
        add(resize, unary, "interpolate", image, size=size, mode="linear", fused="gate", **on)
    for mode in ("reflect", "edge", "wrap"):
        add(resize, unary, "pad", image, pads=(0, 0, 3, 1, 0, 0, 2, 4), mode=mode, **on)
    add("filter", unary, "pool2d", image, kernel=7, padding=3, **on)
    add(
        "filter",
        unary,
        "adaptive_pool2d",
        image,
        size=(6, 4),
        mode="avg" if layout else "max",
        **on,
    )
    add("filter", unary, "resample", image, axes=(2, 3), size=(23, 41), **on)
    add("filter", unary, "resample", image, axes=(2, 3), size=(7, 9), antialias=True, **on)
    add("filter", unary, "lrn", image, size=4, alpha=0.7, **on)
    box, steps = (2, count, 7, 6, 9), {"stride": (2, 1, 2), "dilation": (1, 2, 1)}
    add("filter", unary, "pool_nd", box, kernel=(3, 2, 3), padding=(1,) * 6, **steps, **on)
    add("filter", unary, "interpolate", box, size=(9, 4, 17), mode="linear", **on)
add("filter", unary, "pool2d", (1, 2, 9, 300), kernel=(2, 5), stride=(1, 4), mode="avg")
add("filter", unary, "pool2d", (1, 5, 301, 1), kernel=(3, 1), stride=(2, 1))
add("filter", unary, "interpolate", (2, 21, 31, 1), scale=(2.0, 1.0), mode="linear", layout="ring")
for mode in ("avg", "max"):
    window = {"kernel": (5, 1), "stride": (2, 1), "padding": (2, 0, 1, 0), "ceil_mode": True}
    add("filter", unary, "pool2d", (1, 1 + (mode == "max"), 20_002, 1), mode=mode, **window)
add("pool", unary, "pool2d", (1, 1, 900, 1), kernel=(90, 1), mode="avg")
add("filter", unary, "pad", (2, 301), pads=(0, 40, 0, 40), mode="reflect")
for count in (3, 16, 37):
    image = (2, count, 15, 22)
    add("pad", unary, "pad", image, pads=(0, 1, 2, 3, 1, 0, 4, 2), value=1.5)
    add("copy", unary, "transpose", image, perm=(0, 2, 3, 1))
    add("elementwise", binary, "subtract", image, (count, 1, 1))
    add("elementwise", binary, "maximum", (2, 1, 15, 1), image)
for count in (5, 16, 64, 83, 1000):
    add("rowwise", unary, "softmax", (2, 9, count))
    add("rowwise", layer_norm, (2, 9, count), -1, count % 3)
    add("elementwise", unary, "tanh", (7, count))
    for op in ("sum", "mean", "max"):
        add("rowwise", unary, op, (3, 9, count), axes=(2,))
        add("accumulate", unary, op, (2, 9, 7, count), axes=(1, 2))
for shape, mask in (((2, 19, 21), (19, 21)), ((23, 150), (23, 1)), ((3, 11, 600), (600,))):
    add("elementwise", choice, shape, mask)
    add("elementwise", through_bytes, shape)
    add("elementwise", through_halves, shape)
    add("elementwise", integers, shape, mask, "int32" if len(mask) == 1 else "int64")
for listed, depth, batch_dims in (((19,), 1, 0), ((3, 11), 3, 0), ((3, 17), 1, 1), ((), 2, 0)):
    add("gather", entries, (3, 9, 21), listed, depth, batch_dims=batch_dims)
for listed, depth in (((19,), 1), ((3, 11), 3), ((7, 2, 9), 2), ((), 1)):
    add("scatter", scatter, (5, 9, 21), listed, depth)
for reduce in (None, "add", "mul", "max", "min"):
    add("scatter", put, (2, 9, 37), (2, 14, 37), (1, 14, 1), 1, reduce=reduce)
    add("scatter", put, (2, 5, 9, 7), (2, 4, 9, 9), (2, 4, 9, 9), -1, reduce=reduce, layout="ring")
for layout in (None, "ring"):
    bounds = {"starts": (1, -2), "ends": (4, 0), "axes": (1, 3), "layout": layout}
    add("scatter", assignment, (2, 5, 9, 21), (3, 1, 10), steps=(1, -2), **bounds)
    bounds |= {"starts": (1, 2), "ends": (2, 21)}
    add("scatter", assignment, (2, 5, 9, 21), (2, 9, 19), decrease_axes=(1,), **bounds)
for layout in (None, "ring"):
    for count in (2, 21, 70):
        image = (2, count, 9, 19)
        for op in ("softmax", "log_softmax", "cumsum", "argmax"):
            add("rowwise", unary, op, image, axis=1, layout=layout)
        add("rowwise", unary, "logsumexp", image, axes=(1,), layout=layout)
        add("rowwise", norm, "layer_norm" if count > 2 else "rms_norm", image, layout)
    add("rowwise", norm, "rms_norm", (2, 70, 9, 19), layout)
    add("rowwise", unary, "argmin", (2, 21, 9, 19), axis=2, keepdim=True, layout=layout)
    add("rowwise", unary, "logsumexp", (2, 21, 9, 19), axes=(2, 3), layout=layout)
for op in ("mean", "max", "prod"):
    add("elementwise", unary, op, (2, 3, 9, 21), axes=(1,), keepdim=op == "max")
for op in ("min", "prod"):
    add("rowwise", unary, op, (3, 19, 5), axes=(2,))
    add("rowwise", unary, op, (30, 5, 9), axes=(2,))
    add("accumulate", unary, op, (2, 3, 2, 21), axes=(1, 2))
    add("accumulate", unary, op, (3, 7, 2, 37), axes=(0, 2), keepdim=op == "min")
for count, axis in ((1, -1), (7, 1), (40, -1), (333, -1)):
    add("top_k", best, (2, 9, 333), count, axis, count != 40)
for count, length in ((1, 2), (2, 8), (16, 37)):
    add("top_k", best, (3, 19, length), count, -1, count != 2)
for options in ({}, {"align_corners": True, "padding": "border"}, {"mode": "nearest"}):
    add("sample", warp, (2, 21, 9, 14), **options)
add("sample", boxes, (2, 21, 19, 23), size=(3, 4))
add("sample", boxes, (1, 3, 9, 14), size=(2, 2), scale=0.5, samples=2, aligned=False)
for count, dtype in ((2, "float32"), (3, "int8"), (3, "float32"), (4, "int64")):
    add("copy", woven, (2, 7, 301, count), dtype)
add("copy", binary, "concat", (9, 301, 1), (9, 301, 2), axis=-1)
add("elementwise", binary, "minimum", (2, 19, 1, 3), (2, 1, 45, 3))
add("copy", binary, "concat", (7, 9000), (7, 5), axis=-1)
add("rowwise", unary, "softmax", (2, 19, 49))
for shape in ((2, 9, 37, 3), (1, 700, 2), (2, 19, 256, 15)):
    add("elementwise", colours, shape)
add("copy", unary, "tile", (2, 9, 21), repeats=(2, 1, 3))
for op, options in (
    *((op, {}) for op in ("lstm", "gru", "simple_rnn")),
    ("gru", {"linear_before_reset": False}),
    ("lstm", {"rounds_hidden": True}),
):
    add("recurrent", recurrent, op, 9, 1, 48, **options)
    add("recurrent", recurrent, op, 5, 7, 21, reverse=True, **options)
    add("recurrent", recurrent, op, 1, 13, 130, **options)
add("rowwise", unary, "softmax", (2, 21, 9, 10), axis=1)
add("rowwise", layer_norm, (2, 5, 9, 10), 2, 2)


@cache
def prepared(name):
    b = nbp.GraphBuilder()
    graph = b.build(y=CASES[name](b=b))
    feeds = {value.name: random_array(*value.shape, seed=i) for i, value in enumerate(graph.inputs)}
    return graph, feeds, nbp.interpret(graph, feeds)


def plan_of(name, band, threads):
    """The plan, once it is found to use the kernel that the case is for."""
    kernel = name.split("-")[0]
    # Otherwise the cases for the direct kernel could drift to Winograd's.
    skipped = "" if kernel.startswith("winograd") else "winograd_pass"
    passes = [each for each in nbp.DfgPassManager().names if each != skipped]
    plan = banded_plan(prepared(name)[0], band, threads, passes)
    used = {f"{s.kernel}{s.granule if s.kernel == 'winograd' else ''}" for s in plan.steps}
    assert kernel in used and "reference" not in used
    return plan


def check_case(name, band, threads):
    _, feeds, expected = prepared(name)
    assert np.ptp(expected["y"]) > 0.01
    model = nbp.Model.from_plan(plan_of(name, band, threads))
    assert_close(model.run(feeds, poison=True), expected, 2e-5)
    assert_close(model.run(feeds), expected, 2e-5)
