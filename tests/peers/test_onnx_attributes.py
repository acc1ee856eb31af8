"""Random attributes, beyond those of ONNX's node tests, against ONNX Runtime."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nbpasses as nbp
from benchmarks import accuracy, engines
from tests.formats.onnx.models import floats, model_from

CASES_PER_OP = 40


def numbers(rng, low, high, count):
    return [rng.randint(low, high) for _ in range(count)]


def geometry(rng, dilated=True):
    rank = rng.choice([1, 1, 2, 2, 2, 3])
    taps = numbers(rng, 1, 3, rank)
    attrs = {"kernel_shape": taps, "strides": numbers(rng, 1, 3, rank)}
    if rng.random() < 0.3:
        # ONNX Runtime's "same" padding goes wrong where it would be negative.
        attrs["strides"] = [min(pair) for pair in zip(attrs["strides"], taps, strict=True)]
        attrs["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        attrs["pads"] = [rng.randrange(count) for count in taps * 2]
        attrs |= {"dilations": numbers(rng, 1, 2, rank)} if dilated else {}
    return numbers(rng, 5, 11, rank), attrs


def conv(rng):
    (sizes, attrs), groups, depth = geometry(rng), rng.randint(1, 3), rng.randint(1, 3)
    filters = groups * rng.randint(1, 3)
    weights = [floats(filters, depth, *attrs["kernel_shape"]), floats(filters)]
    return "Conv", 18, [floats(2, groups * depth, *sizes), *weights], attrs | {"group": groups}


def conv_transpose(rng):
    (sizes, attrs), groups = geometry(rng), rng.randint(1, 2)
    if "pads" in attrs:
        attrs["output_padding"] = [rng.randrange(step) for step in attrs["strides"]]
    weights = [floats(2 * groups, 3, *attrs["kernel_shape"]), floats(3 * groups)]
    arrays = [floats(2, 2 * groups, *sizes), *weights]
    return "ConvTranspose", 18, arrays, attrs | {"group": groups}


def pool(rng):
    op = rng.choice(["MaxPool", "AveragePool"])
    sizes, attrs = geometry(rng, dilated=op == "MaxPool")
    attrs["ceil_mode"] = rng.randint(0, "pads" in attrs)
    attrs |= {"count_include_pad": rng.randint(0, 1)} if op == "AveragePool" else {}
    return op, 19, [floats(2, 3, *sizes)], attrs


def resize(rng):
    mode = rng.choice(["nearest", "linear", "cubic"])
    sizes = numbers(rng, 3, 9, 2 if mode == "cubic" else rng.randint(1, 2))
    coordinates = rng.choice(["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
    attrs = {"mode": mode, "coordinate_transformation_mode": coordinates}
    attrs["nearest_mode"] = rng.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
    scales = np.float32([1, 1, *(rng.choice([0.7, 1.5, 2, 3.3, 4]) for _ in sizes)])
    target = [None, np.array([2, 3, *numbers(rng, 2, 14, len(sizes))])]
    given = [scales] if rng.random() < 0.5 else target
    return "Resize", 18, [floats(2, 3, *sizes), None, *given], attrs


def old_resize(rng):
    op, opset = rng.choice([("Upsample", 9), ("Resize", 10)])
    factors = [1.5, 2, 3] if op == "Upsample" else [0.6, 0.5, 2]
    scales = np.float32([1, 1, *rng.choices(factors, k=2)])
    return op, opset, [floats(1, 2, 7, 6), scales], {"mode": rng.choice(["nearest", "linear"])}


def pad(rng):
    mode = rng.choice(["constant", "reflect", "edge", "wrap"])
    pads = np.array(numbers(rng, -1 if mode == "constant" else 0, 2, 4))
    axes = np.array(rng.choice([[0, 2], [-1, 1]]))
    return "Pad", 19, [floats(4, 5, 6), pads, np.float32(1.5), axes], {"mode": mode}


def recurrent(rng):
    op, gates = rng.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction = rng.choice(["forward", "reverse", "bidirectional"])
    count, rows = 1 + (direction == "bidirectional"), gates * 4
    optional = [floats(count, 2 * rows), np.int32([5, 2, 4]), floats(count, 3, 4)]
    optional += [floats(count, 3, 4, seed=1), floats(count, 12)] if op == "LSTM" else []
    arrays = [floats(5, 3, 6), floats(count, rows, 6), floats(count, rows, 4) / 2]
    arrays += [rng.choice([array, None]) for array in optional]
    attrs = {"direction": direction, "hidden_size": 4}
    attrs |= {"linear_before_reset": rng.randint(0, 1)} if op == "GRU" else {}
    attrs |= {"input_forget": rng.randint(0, 1)} if op == "LSTM" else {}
    attrs |= rng.choice([{}, {"clip": 0.9}])
    if op == "GRU" and rng.random() < 0.5:
        attrs["activations"] = ["HardSigmoid", "Tanh"] * count
        attrs |= {"activation_alpha": [0.3] * count, "activation_beta": [0.4] * count}
    return op, 14, arrays, attrs


def einsum(rng):
    sizes = dict(zip("abcde", rng.sample(range(1, 6), 5), strict=True))
    terms = [
        "".join(rng.sample("abcde", rng.randint(1, 4))) for _ in range(rng.choice([1, 2, 2, 3]))
    ]
    letters = sorted(set("".join(terms)))
    result = "".join(rng.sample(letters, rng.randint(max(0, len(letters) - 2), len(letters))))
    arrays = [floats(*(sizes[letter] for letter in term)) for term in terms]
    return "Einsum", 18, arrays, {"equation": f"{','.join(terms)}->{result}"}


def along_an_axis(rng):
    op = rng.choice(["Softmax", "LogSoftmax", "Hardmax", "Flatten"])
    return op, rng.choice([11, 13]), [floats(2, 3, 4, 5)], {"axis": rng.randint(-4, 3)}


def norm(rng):
    x, affine = floats(2, 6, *numbers(rng, 2, 4, rng.randint(1, 3))), list(floats(2, 6))
    if rng.random() < 0.5:
        return "InstanceNormalization", 18, [x, *affine], {}
    return "GroupNormalization", 21, [x, *affine], {"num_groups": rng.choice([1, 2, 3])}


def depth(rng):
    mode = {"mode": rng.choice(["DCR", "CRD"])}
    op, attrs = rng.choice([("DepthToSpace", mode), ("SpaceToDepth", {})])
    return op, 13, [floats(2, 36, 6, 12)], attrs | {"blocksize": rng.choice([2, 3])}


def columns(rng):
    sizes, attrs = geometry(rng)
    taps, rank = attrs.pop("kernel_shape"), len(sizes)
    attrs.pop("auto_pad", None)
    if rank != 2:  # ONNX Runtime then departs from ONNX's reference where there is a dilation.
        attrs.pop("dilations", None)
    spans = (np.array(taps) - 1) * attrs.get("dilations", 1) + 1
    padded = sizes + np.reshape(attrs.get("pads", [0, 0] * rank), (2, rank)).sum(axis=0)
    blocks = np.prod((padded - spans) // attrs["strides"] + 1)
    return "Col2Im", 18, [floats(2, 3 * np.prod(taps), blocks), sizes, taps], attrs


def roi_align(rng):
    corners = np.float32([numbers(rng, -3, 8, 2) for _ in range(4)])
    boxes = np.hstack([corners, corners + abs(floats(4, 2)) * 6])
    attrs = {"output_height": 3, "output_width": 2, "sampling_ratio": rng.randint(0, 2)}
    attrs["coordinate_transformation_mode"] = rng.choice(["half_pixel", "output_half_pixel"])
    return "RoiAlign", 16, [floats(2, 3, 9, 8), boxes, np.array([0, 1, 1, 0])], attrs


def grid_sample(rng):
    attrs = {"mode": rng.choice(["linear", "nearest", "cubic"]), "align_corners": rng.randint(0, 1)}
    attrs["padding_mode"] = rng.choice(["zeros", "border", "reflection"])
    return "GridSample", 20, [floats(2, 3, 5, 6), floats(2, 4, 7, 2, seed=rng.randrange(99))], attrs


def model_of(op, opset, arrays, attrs, dynamic):
    """The first array is the input; the others are weights."""
    names = ["" if array is None else f"x{index}" for index, array in enumerate(arrays)]
    outputs = ["y", "h", "c"][: {"RNN": 2, "GRU": 2, "LSTM": 3}.get(op, 1)]
    shape = [None] * arrays[0].ndim if dynamic else arrays[0].shape
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, **attrs)],
        op,
        [helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [
            numpy_helper.from_array(np.asarray(a), n)
            for a, n in zip(arrays[1:], names[1:], strict=True)
            if n
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


MAKERS = [conv, conv_transpose, pool, resize, old_resize, pad, recurrent, einsum]
MAKERS += [along_an_axis, norm, depth, columns, roi_align, grid_sample]


@pytest.mark.parametrize("make", MAKERS)
def test_against_onnxruntime(make, tmp_path):
    faults = []
    for seed in range(CASES_PER_OP):
        op, opset, arrays, attrs = make(random.Random(seed))
        path, feed = tmp_path / f"{seed}.onnx", {"x0": arrays[0]}
        onnx.save(model_of(op, opset, arrays, attrs, dynamic=seed % 2), path)
        graph, expected = nbp.load(path), engines.oracle(path)(feed)
        for results in (nbp.interpret(graph, feed), nbp.compile(graph).run(feed)):
            if not (error := accuracy.error(results, expected)) < 1e-4:
                faults.append(f"seed {seed}: {op} {attrs} on {arrays[0].shape}: error {error}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("length", [16, 20, 400])
def test_the_phase_of_a_negative_sum_lies_on_the_same_side(length):
    """An exported `atan2` chooses between pi and -pi by `imaginary > 0`."""
    text = "g (float[1, 900, 1] x) => (float[1, frames, bins, 2] y) { y = STFT(x, step, window) }"
    model = model_from(text, step=np.int64(50), window=np.hanning(length).astype(np.float32))
    feeds = {"x": floats(1, 900, 1) / 4 - 1}
    (wanted,) = engines.onnxruntime(model.SerializeToString())(feeds)
    actual = nbp.compile(nbp.load(model)).run(feeds)["y"]
    np.testing.assert_array_equal(actual[..., 0, 1] > 0, wanted[..., 0, 1] > 0)
    np.testing.assert_allclose(actual, wanted, atol=1e-5 * length)
