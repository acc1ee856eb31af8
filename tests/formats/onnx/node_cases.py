"""ONNX's own node tests, and what each gives here. Run this module to print the counts."""

import tempfile
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import nbpasses as nbp
from nbpasses.formats.onnx import structure
from nbpasses.formats.onnx.coverage import listed_ops
from nbpasses.formats.onnx.tensors import declared_type, element_type

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")
    for case in found:
        if case.model is None:  # Older releases of onnx keep the cases in files.
            folder = Path(case.model_dir)
            case.model = onnx.load(folder / "model.onnx")
            data = folder / "test_data_set_0"
            case.data_sets = [[sorted(data.glob(f"{side}_*.pb")) for side in ("input", "output")]]
    return {case.name: case for case in found}


def all_nodes(graph):
    for node in graph.node:
        yield node
        for inner in structure.subgraphs(node):
            yield from all_nodes(inner)


def has_plain_types(case):
    graph = case.model.graph
    kinds = [declared_type(value.name, value.type) for value in [*graph.input, *graph.output]]
    for node in all_nodes(graph):
        kinds += [element_type(a.i) for a in node.attribute if a.name == "to"]
    return not any(kind is None or kind.foreign for kind in kinds)


def must_pass(case):
    nodes = list(all_nodes(case.model.graph))
    # Scan before opset 9 is another op under the same name.
    old_scan = case.model.opset_import[0].version < 9 and nodes[0].op_type == "Scan"
    listed = all(node.op_type in listed_ops() and not node.domain for node in nodes)
    return listed and has_plain_types(case) and not old_scan


def is_random(case):
    """Its numbers are one draw from a generator that the standard does not name."""
    nodes = all_nodes(case.model.graph)
    return any(node.op_type in ("Bernoulli", "RandomUniformLike") for node in nodes)


def _array(item):
    if isinstance(item, Path):
        item = onnx.load_tensor(item)
    return numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else np.asarray(item)


def data(case):
    inputs, outputs = case.data_sets[0]
    names = [value.name for value in case.model.graph.input]
    feeds = [x.astype(np.float32) if x.dtype == BFLOAT16 else x for x in map(_array, inputs)]
    return dict(zip(names, feeds, strict=False)), list(map(_array, outputs))


def load(case, folder, weights=()):
    """With the inputs named in `weights` made initializers, as real files have them."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for name in weights:
        model.graph.initializer.append(numpy_helper.from_array(data(case)[0][name], name))
    path = Path(folder) / "case.onnx"
    onnx.save(model, path)
    return nbp.load(path)


def compiled(graph, feeds):
    return nbp.compile(graph, threads=1).run(feeds)


def outcome(case, folder, run, weights=()):
    """ "passed", or the refusal's message. A wrong answer raises."""
    graph = load(case, folder, weights)
    nbp.verify(graph)
    feeds, expected = data(case) if has_plain_types(case) else ({}, [])
    try:
        results = run(graph, {name: feeds[name] for name in feeds if name not in weights})
    except nbp.UnsupportedError as error:
        return str(error)
    except nbp.InputError as error:
        if feeds:
            raise
        return f"unsupported type: {error}"
    for value, actual, wanted in zip(
        graph.outputs.values(), results.values(), expected, strict=True
    ):
        rtol = case.rtol
        if wanted.dtype == BFLOAT16:  # It is held in float32, without its roundings.
            wanted, rtol = wanted.astype(np.float32), max(rtol, 2**-6)
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        if value.shape is not None:
            pairs = zip(value.shape, wanted.shape, strict=True)
            assert all(isinstance(dim, str) or dim == size for dim, size in pairs), value
        if is_random(case):
            continue
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(actual, wanted)
            continue
        # A result near zero may be off by a few roundings of the largest.
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        slack = max(case.atol, 4 * float(np.finfo(wanted.dtype).eps) * min(1, float(largest)))
        np.testing.assert_allclose(actual, wanted, rtol=rtol, atol=slack)
    return "passed"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for runner in (nbp.interpret, compiled):
            passed = Counter(outcome(c, scratch, runner) == "passed" for c in cases().values())
            print(f"{runner.__name__}: {passed[True]} passed, {passed[False]} refused")  # noqa: T201
