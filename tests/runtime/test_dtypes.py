"""Element-wise kernels on dtypes other than float32 give NumPy's results to the last bit."""

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.plan.steps import CONVERTIBLE
from tests.memory.plans import kernels_of
from tests.support.checks import assert_runs_right, random_array

TESTS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
ARITHMETIC = ("add", "subtract", "multiply", "divide", "maximum", "minimum")
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
ON_INTEGERS = ("floor_divide", "remainder", "fmod", "bitwise_left_shift", "bitwise_right_shift")


def check(write, *, on_numpy=False, **feeds):
    b = nbp.GraphBuilder()
    inputs = [b.input(name, array.shape, array.dtype) for name, array in feeds.items()]
    graph = b.build(**{f"y{i}": y for i, y in enumerate(write(b, *inputs))})
    model = nbp.compile(graph, [], threads=1)
    assert ("reference" in kernels_of(model.plan)) == on_numpy
    actual = model.run(feeds)
    for name, expected in nbp.interpret(graph, feeds).items():
        op = graph.outputs[name].producer.op
        np.testing.assert_array_equal(actual[name], expected, op, strict=True)


def telling_numbers(dtype):
    if np.dtype(dtype).kind == "f":
        large = np.finfo(dtype).max / 64  # Kernels flush a denormal quotient to zero.
        return np.array([0, 1, -1, 0.1, 1 / 3, -7.5, large, -large, np.inf, -np.inf, np.nan], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    small = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, -1, -2, -7, 2**24 + 1, 2**50 - 1, -(2**53) - 1]
    ends = [low, low + 1, high - 1, high]
    return np.array([number for number in small if low <= number <= high] + ends, dtype)


@pytest.mark.parametrize("dtype", ["int64", "uint8", "float64", "float16"])
def test_an_operator_is_right_for_every_pair(dtype):
    ops = ARITHMETIC + TESTS + (BITWISE + ON_INTEGERS if "int" in dtype else ())
    numbers = telling_numbers(dtype)
    check(lambda b, x, z: [b.op(op, x, z) for op in ops], x=numbers[:, None], z=numbers)


@pytest.mark.parametrize("dtype", ["int32", "int8", "uint64"])
def test_division_and_shifts_in_other_widths(dtype):
    numbers = telling_numbers(dtype)
    ops = ("divide", "remainder", "bitwise_right_shift", "less_than")
    check(lambda b, x, z: [b.op(op, x, z) for op in ops], x=numbers, z=numbers[:, None])


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("bits", [20, 50, 53, 62])
def test_a_quotient_just_short_of_a_whole_number(dtype, bits):
    random = np.random.default_rng(bits)
    z = random.integers(2, 2 ** (bits // 2), 400)
    x = random.integers(2 ** (bits - 1), 2**bits, 400) // z * z - random.integers(0, 2, 400)
    x = x * random.choice([1, -1], 400) if dtype == "int64" else x
    check(lambda b, x, z: [b.divide(x, z), b.remainder(x, z)], x=x.astype(dtype), z=z.astype(dtype))


@pytest.mark.parametrize("dtype", ["int64", "uint8", "float64"])
def test_functions_of_one_number(dtype):
    ops = ("abs", "square", "relu", *(("sign", "bitwise_not") if "int" in dtype else ("sqrt",)))

    def write(b, x):
        clipped = [b.clip(x, **ends) for ends in ({"min": 2}, {"max": 7}, {"min": 9, "max": 3})]
        chosen = b.where(x > 2, x, x[::-1])
        return [*(b.op(op, x) for op in ops), *clipped, b.scale(x, scale=3, bias=5), chosen]

    check(write, x=telling_numbers(dtype))


def test_attributes_that_an_integer_cannot_hold_are_left_to_numpy():
    x = np.arange(-9, 9)
    check(lambda b, x: [b.scale(x, scale=0.5)], x=x, on_numpy=True)
    check(lambda b, x: [b.clip(x, min=-2.5)], x=x, on_numpy=True)


def test_any_byte_but_zero_is_true():
    x = np.uint8([0, 1, 2, 128]).view(bool)
    ops = (*BITWISE, "equal", "logical_and", "logical_xor")
    check(lambda b, x, z: [b.op(op, x, z) for op in ops], x=x[:, None], z=np.array([False, True]))
    check(lambda b, x: [b.cast(x, dtype="int64")], x=x)


@pytest.mark.parametrize("other", ["float32", "int64"])
@pytest.mark.parametrize("dtype", CONVERTIBLE)
def test_casts(dtype, other):
    for old, new in ((dtype, other), (other, dtype)):
        kinds = np.dtype(old).kind + np.dtype(new).kind
        if kinds in ("fi", "fu"):  # What becomes of a number out of range is left open.
            high = min(np.iinfo(new).max, float(np.finfo(old).max)) * 0.99
            x = np.linspace(0 if kinds == "fu" else -high, high, 139).astype(old)
        else:
            x = np.array([True, False]) if old == "bool" else telling_numbers(old)
        check(lambda b, x, new=new: [b.cast(x, dtype=new)], x=x)


@pytest.mark.parametrize("read_again", [False, True])
def test_a_chain_casts_as_it_stores_unless_its_result_is_needed(read_again):
    b = nbp.GraphBuilder()
    levels = b.clip(b.input("x", (3, 70)) * 255.0, min=0, max=255)
    others = {"z": b.sqrt(levels)} if read_again else {}
    graph = b.build(y=b.cast(levels, dtype="uint8"), **others)
    model = assert_runs_right(graph, {"x": random_array(3, 70)}, threads=1)
    assert len(model.plan.steps) == (3 if read_again else 1)


def check_every_half():
    """And, on the way back, each tie between two of them and its two neighbours."""
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    check(lambda b, x: [b.cast(x, dtype="float32")], x=halves)
    finite = np.append(halves[:0x7C00].astype(np.float32), np.float32(2**16))
    ties = (finite[1:] + finite[:-1]) / 2
    sizes = [finite, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)]
    x = np.concatenate([*sizes, telling_numbers("float32")])
    check(lambda b, x: [b.cast(x, dtype="float16")], x=np.concatenate([x, -x]))


def test_float16_is_rounded_to_the_nearest_even():
    check_every_half()


def test_float64_is_rounded_once_on_its_way_to_float16():
    x = np.array([1 + 2.0**-11 + 2.0**-40])
    check(lambda b, x: [b.cast(x, dtype="float16")], x=x, on_numpy=True)
