"""The kernels for bytes give exactly what their references give."""

import platform

import numpy as np
import pytest

import nbpasses as nbp
from tests.memory.plans import banded_plan, kernels_of
from tests.runtime.test_cpus import python
from tests.support.checks import assert_close, random_array


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape, dtype)


def check(graph, feeds, kernel, tolerance=0):
    expected = nbp.interpret(graph, feeds)
    assert all(len(np.unique(own)) > 1 for own in expected.values() if own.size > 1)
    for model in (nbp.compile(graph, threads=3), nbp.Model.from_plan(banded_plan(graph, 2))):
        assert kernel in kernels_of(model.plan) and "reference" not in kernels_of(model.plan)
        for poison in (True, False):
            outputs = model.run(feeds, poison=poison)
            assert_close(outputs, expected, tolerance)


def product(b, op, shape, weight, zeros, **attrs):
    """The zero point of `x` is an input, as after a dynamic quantisation."""
    filters = weight.shape[0 if op == "integer_conv2d" else 1]
    weight_zero = {
        "none": np.zeros((), weight.dtype),
        "one": integers(weight.dtype),
        "each": integers(weight.dtype, filters),
    }[zeros]
    parameters = map(b.weight, (weight_zero, integers(np.int16, filters).astype(np.int32)))
    x, zero = b.input("x", shape, "uint8"), b.input("zero", (), "uint8")
    feeds = {"x": integers(np.uint8, *shape), "zero": np.uint8(77)}
    return getattr(b, op)(x, b.weight(weight), zero, *parameters, **attrs), feeds


CONVOLUTIONS = [
    ((1, 3, 13, 11), (20, 3, 3, 3), {"stride": (2, 2), "padding": (1, 1, 1, 1)}),
    ((2, 70, 9, 7), (83, 70, 3, 2), {"padding": (2, 0, 1, 3), "dilation": (2, 1)}),
    ((1, 64, 20, 20), (40, 64, 1, 1), {}),
    ((1, 15, 8, 9), (54, 5, 3, 3), {"groups": 3, "auto_pad": "same_upper"}),
    ((1, 130, 3, 3), (1, 130, 2, 2), {}),
    ((2, 3, 40, 45), (20, 3, 14, 15), {"stride": (14, 15), "padding": (1, 0, 2, 0)}),
    ((2, 3, 9, 71), (20, 3, 7, 7), {"stride": (2, 2), "padding": (3, 3, 3, 3)}),
]


@pytest.mark.parametrize("zeros", ["none", "one", "each"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("shape", "filters", "attrs"), CONVOLUTIONS)
def test_a_convolution_is_exact(shape, filters, attrs, dtype, zeros):
    b = nbp.GraphBuilder()
    y, feeds = product(b, "integer_conv2d", shape, integers(dtype, *filters), zeros, **attrs)
    check(b.build(y=y), feeds, "integer_conv")


NARROW_GROUPS = [
    ((2, 21, 9, 19), (21, 1, 3, 3), {"groups": 21, "padding": (1, 1, 1, 1)}),
    ((1, 3, 15, 30), (3, 1, 13, 14), {"groups": 3, "padding": (6, 9, 2, 0), "dilation": (1, 2)}),
    ((1, 20, 9, 40), (20, 1, 2, 5), {"groups": 20, "padding": (1, 2, 0, 2), "stride": (1, 2)}),
    ((1, 18, 40, 1), (36, 2, 3, 1), {"groups": 9, "padding": (1, 0, 2, 0), "stride": (2, 1)}),
]


@pytest.mark.parametrize(("shape", "filters", "attrs"), NARROW_GROUPS)
def test_groups_narrower_than_a_vector_are_exact(shape, filters, attrs):
    for dtype, zeros in ((np.int8, "none"), (np.uint8, "each")):
        b = nbp.GraphBuilder()
        y, feeds = product(b, "integer_conv2d", shape, integers(dtype, *filters), zeros, **attrs)
        check(b.build(y=y), feeds, "depthwise" if filters[1] == 1 else "integer_conv")


def through_a_table():
    """A depthwise layer, whose results saturate at both ends and are often halves."""
    b, (shape, filters, attrs) = nbp.GraphBuilder(), NARROW_GROUPS[0]
    weight = integers(np.int8, *filters)
    y, feeds = product(b, "integer_conv2d", shape, weight, "none", dtype="float32", **attrs)
    y = b.op("to_bytes", b.round(y * 2**-8), scale=2.0, zero=101)
    table = np.random.default_rng(0).permutation(256)
    return b.build(y=b.op("look_up", y, table=table)), feeds


def test_results_are_stored_as_bytes_and_looked_up():
    graph, feeds = through_a_table()
    check(graph, feeds, "look_up")
    assert "elementwise" not in kernels_of(nbp.compile(graph).plan)


def test_a_chain_stores_bytes_as_a_quantiser_does():
    b = nbp.GraphBuilder()
    graph = b.build(y=b.op("to_bytes", b.input("x", (10,)) * 2, scale=0.5, zero=3))
    x = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, 0.125, 0.375, -0.625, -0.875, 62.875])
    assert nbp.compile(graph).run({"x": x})["y"].tolist() == [0, 255, 0, 255, 0, 3, 5, 1, 0, 255]


@pytest.mark.parametrize("zeros", ["none", "each"])
@pytest.mark.parametrize("shape", [(37,), (1, 64), (300, 9), (2, 3, 11, 129)])
def test_a_matmul_is_exact(shape, zeros):
    b = nbp.GraphBuilder()
    y, feeds = product(b, "integer_matmul", shape, integers(np.int8, shape[-1], 100), zeros)
    check(b.build(y=y), feeds, "integer_matmul")


def test_sums_past_what_float32_or_int16_holds_are_exact():
    b = nbp.GraphBuilder()
    weight = np.tile(np.array([127, -128], np.int8), (4099, 1))
    y, feeds = product(b, "integer_matmul", (3, 4099), weight, "none")
    feeds = {"x": feeds["x"] | 0xFC, "zero": np.uint8(0)}
    assert np.abs(nbp.interpret(b.build(y=y), feeds)["y"]).min() > 2**26
    check(b.build(y=y), feeds, "integer_matmul")


def test_a_stem_takes_its_own_columns_of_a_fused_operand():
    b = nbp.GraphBuilder()
    options = {"padding": (1, 1, 1, 1), "dtype": "float32"}
    weight = integers(np.int8, 20, 3, 3, 3)
    y, feeds = product(b, "integer_conv2d", (1, 3, 5, 40), weight, "each", **options)
    check(b.build(y=y * random_array(20, 5, 40)), feeds, "integer_conv", 1e-6)


ENDINGS = {
    "plain": lambda b, y, s: y,
    "each filter": lambda b, y, s: b.relu(
        y * random_array(40, 1, 1) + random_array(40, 1, 1, seed=1)
    ),
    "known at run time": lambda b, y, s: y * s + random_array(40, 1, 1) * 1e4,
    "scale": lambda b, y, s: b.scale(y, scale=0.5) + random_array(40, 1, 1) * 1e4,
    "shift first": lambda b, y, s: b.scale(y, scale=0.5, bias=1e4) * s + s,
    "each pixel": lambda b, y, s: y * random_array(20, 20) + random_array(40, 20, 20) * 1e4,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_product_applies_what_is_fused_into_it(ending):
    b = nbp.GraphBuilder()
    y, feeds = product(b, "integer_conv2d", (1, 8, 20, 20), integers(np.int8, 40, 8, 1, 1), "one")
    graph = b.build(y=ENDINGS[ending](b, b.cast(y, dtype="float32"), b.input("s", ())))
    check(graph, feeds | {"s": np.float32(0.3)}, "integer_conv", 1e-6)
    assert "elementwise" not in kernels_of(nbp.compile(graph).plan)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
@pytest.mark.parametrize("shape", [(), (5,), (2, 19, 7, 6), (3, 40, 50)])
def test_conversions_round_halves_to_even_and_saturate(shape, dtype):
    b = nbp.GraphBuilder()
    x = b.input("x", shape)
    parameters = b.weight(np.float32(0.1)), b.weight(np.array(3, dtype))
    whole = b.quantize(b.transpose(x, perm=range(len(shape))[::-1]), *parameters)
    x = np.round(random_array(*shape) * 300) * np.float32(0.05)
    x = np.where(x > 30, np.inf, np.where(x < -30, -1e30, x)).astype(np.float32)
    graph = b.build(whole=whole, y=b.dequantize(whole, *parameters))
    for passes in (None, []):
        model = nbp.compile(graph, passes)
        assert kernels_of(model.plan).count("quantize") == 2
        assert_close(model.run({"x": x}, poison=True), nbp.interpret(graph, {"x": x}), 0)


@pytest.mark.parametrize(
    ("shape", "scales", "zeros"),
    [
        ((2, 19, 7, 21), (19, 1, 1), (19, 1, 1)),
        ((2, 9, 37), (37,), (37,)),
        ((9, 37), (9, 1), (37,)),
        ((1, 1), (37, 1), ()),
    ],
)
def test_conversions_with_a_scale_for_each_channel(shape, scales, zeros):
    b = nbp.GraphBuilder()
    numbers = b.input("scale", scales), b.weight(integers(np.int8, *zeros) // 4)
    whole = b.quantize(b.input("x", shape), *numbers)
    feeds = {"x": random_array(*shape), "scale": abs(random_array(*scales, seed=1)) / 30}
    check(b.build(y=b.dequantize(whole, *numbers)), feeds, "quantize")


@pytest.mark.parametrize("length", [1, 70, 1000])
@pytest.mark.parametrize("spoil", [lambda x: x, np.abs, lambda x: -np.abs(x), np.zeros_like])
def test_the_chosen_range_covers_every_element_and_zero(length, spoil):
    b = nbp.GraphBuilder()
    scale, zero = b.choose_quantization(b.input("x", (length,)))
    x = random_array(length)
    x[-1] = 9
    check(b.build(scale=scale, zero=zero), {"x": spoil(x)}, "range")


# With AVX alone, the kernel takes the form that has no x86 intrinsics.
_AS_ON_ARM = {"name": "sandybridge", "features": "+avx"}


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")
@pytest.mark.parametrize(
    "settings", [{"name": "haswell", "features": "+avx2,+fma"}, {"name": "generic"}, _AS_ON_ARM]
)
def test_cpus_with_no_instruction_for_bytes_are_exact_too(settings):
    assert python("-m", "tests.runtime.test_integers", **settings) == "exact\n"


if __name__ == "__main__":
    test_a_convolution_is_exact((2, 70, 9, 7), (3, 70, 3, 2), {"padding": 1}, np.uint8, "each")
    test_sums_past_what_float32_or_int16_holds_are_exact()
    check(*through_a_table(), "look_up")
    print("exact")  # noqa: T201
