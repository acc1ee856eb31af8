"""Layers on narrow weights, against plain layers on the numbers that they stand for."""

import numpy as np

import nbpasses as nbp
from nbpasses.ir.narrow import transposed
from nbpasses.ops.convolution import conv2d
from nbpasses.ops.narrow import rounded
from tests.support.narrow import narrow_weight

# The format and its options, the filters, and the taps along each side; 0 is for a matmul.
CASES = {
    "float16": ("float16", {}, 29, 3),
    "bfloat16": ("bfloat16", {"arithmetic": "bfloat16"}, 13, 3),
    "int8 by row": ("int8", {"arithmetic": "int8"}, 61, 0),
    "uint8 by pixel": ("uint8", {"arithmetic": "int8"}, 13, 3),
    "int4 in blocks": ("int4", {"arithmetic": "int8", "block": 32, "scales": "float16"}, 29, 0),
    "uint4 in int16": ("uint4", {"arithmetic": "int16", "block": 32}, 13, 2),
    "int6 in blocks": ("int6", {"arithmetic": "int8", "block": 64, "scales": "float16"}, 77, 0),
    "int6 in int16": ("int6", {"arithmetic": "int16"}, 29, 2),
    "int16": ("int16", {"arithmetic": "int16"}, 13, 0),
    "uint4 in float32": ("uint4", {"block": 16}, 13, 0),
}
DEPTH = 75


def layer(name):
    """The graph, its input and the right answer."""
    (format, options, filters, taps), rng = CASES[name], np.random.default_rng(1)
    form = options.get("arithmetic", "float32"), options.get("block")
    b, bias = nbp.GraphBuilder(), rng.normal(size=filters).astype(np.float32)
    shape = (2, DEPTH, 9, 7) if taps else (3, 11, DEPTH)
    x = (rng.normal(size=shape) * rng.lognormal(size=(*shape[:3], 1)[: len(shape)]) + 0.5).astype(
        "f4"
    )
    x[0, :, 0] = x[1, 2] = 0
    if taps:
        weight = narrow_weight((filters, DEPTH, taps, taps), format, 1, **options)
        geometry = {"stride": (2, 1), "padding": (1, 1, 1, 0)}
        y = b.op("conv2d", b.input("x", shape), b.weight(weight), bias, **geometry)
        expected = conv2d(
            rounded(x, 1, *form, weight.largest_step), weight.array(), bias, **geometry
        )
    else:
        weight = narrow_weight((DEPTH, filters), format, 0, **options)
        flipped = b.weight(transposed(weight, (1, 0)))
        y = b.op("matmul", b.input("x", shape), flipped, transpose_y=True) + bias
        expected = rounded(x, -1, *form, weight.largest_step) @ weight.array() + bias
    return b.build(y=b.op("relu", y)), x, np.maximum(expected, 0)


def check_layer(name, threads=1):
    graph, x, expected = layer(name)
    model = nbp.compile(graph, threads=threads)
    assert sum(step.kernel.startswith("narrow") for step in model.plan.steps) == 1
    np.testing.assert_allclose(model.run({"x": x})["y"], expected, atol=2e-5 * expected.max())
    return model
