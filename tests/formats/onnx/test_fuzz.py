"""A damaged file loads as a valid graph or is refused with an `Error`. Nothing else may happen."""

import contextlib
import random

import numpy as np
import onnx
import pytest
from onnx import AttributeProto

import nbpasses as nbp
from tests.formats.onnx.models import floats, model_from
from tests.formats.onnx.node_cases import all_nodes, cases, data, must_pass

NUMBERS = [0, 1, -1, 2, 3, -2, 7, -9, 255, 2**31, -(2**31), 2**62, 2**63 - 1, -(2**63)]


def with_weights(case, rng):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for name, array in data(case)[0].items():
        if rng.random() < 0.5:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def change_a_field(model, rng):
    node = rng.choice(list(all_nodes(model.graph)))
    names = ["", *(name for own in model.graph.node for name in [*own.input, *own.output])]
    match rng.randrange(9):
        case 0:
            node.op_type = rng.choice(onnx.defs.get_all_schemas()).name
        case 1:
            model.opset_import[0].version = rng.randrange(30)
        case 2:
            field = rng.choice([node.input, node.output])
            field[rng.randrange(len(field) + 1) :] = rng.choices(names, k=rng.randrange(3))
        case 3 if model.graph.input:
            tensor = rng.choice(model.graph.input).type.tensor_type
            tensor.elem_type = rng.choice([tensor.elem_type, rng.randrange(12)])
            dims = tensor.shape.dim
            if dims and rng.random() < 0.7:
                rng.choice(dims).dim_value = rng.choice(NUMBERS)
            else:
                del dims[rng.randrange(len(dims) + 1) :]
        case 4 if model.graph.initializer:
            tensor = rng.choice(model.graph.initializer)
            array = onnx.numpy_helper.to_array(tensor).copy()
            with np.errstate(all="ignore"):
                number = np.int64(rng.choice(NUMBERS)).astype(array.dtype)
            if array.size:
                array.flat[rng.randrange(array.size)] = number
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        case _:
            change_an_attribute(node, rng)


def change_an_attribute(node, rng):
    known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else {}
    if not known:
        return
    name = rng.choice(sorted(known))
    attribute = next((own for own in node.attribute if own.name == name), None)
    attribute = attribute or node.attribute.add(name=name, type=int(known[name].type))
    if attribute.type == AttributeProto.INTS:
        attribute.ints[rng.randrange(len(attribute.ints) + 1) :] = rng.choices(
            NUMBERS, k=rng.randrange(3)
        )
    attribute.i = rng.choice(NUMBERS)
    attribute.f = rng.choice([0, -1, 1e38, float("nan"), float("inf")])
    attribute.s = rng.choice([attribute.s, b"", b"\xff", b"SAME_UPPER", b"a...,->"])


def change_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        # What is not tensor data is near the two ends.
        place = rng.randrange(-min(200, len(content)), min(200, len(content)))
        content[place] = rng.choice([rng.randrange(256), content[place] ^ 1 << rng.randrange(8)])
    return bytes(content)


def damaged(seed, pool):
    rng = random.Random(seed)
    if rng.random() < 0.1:
        model = model_from(
            "g (float[2, 64] x) => (float[] y) { y = MatMul(x, w) }", w=floats(64, 32)
        )
        return change_bytes(model.SerializeToString(), rng)
    model = with_weights(rng.choice(rng.choice(pool)), rng)
    if rng.random() < 0.3:
        return change_bytes(model.SerializeToString(), rng)
    for _ in range(rng.randint(1, 3)):
        change_a_field(model, rng)
    return model.SerializeToString()


@pytest.fixture(scope="module")
def pool():
    return grouped_cases()


def grouped_cases():
    """By op, so that each op is as likely as another."""
    groups = {}
    for case in filter(must_pass, cases().values()):
        if len(case.model.graph.node) == 1:
            groups.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return list(groups.values())


def test_damaged_files(pool, tmp_path):
    path, loaded = tmp_path / "damaged.onnx", []
    for seed in range(2000):
        path.write_bytes(damaged(seed, pool))
        with contextlib.suppress(nbp.FormatError):
            loaded.append(nbp.load(path))
    for graph in loaded:
        nbp.verify(graph)
        assert str(graph)
    assert 400 < len(loaded) < 1600
