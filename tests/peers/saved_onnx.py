"""Save a graph as ONNX, check the file, and run it on ONNX Runtime."""

import onnx
import onnxruntime

import nbpasses as nbp
from nbpasses.ops import infer_shapes
from tests.support.cases import TOLERANCE


def session(path, optimise=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run(path, feeds, optimise=False):
    opened = session(path, optimise)
    names = [output.name for output in opened.get_outputs()]
    return dict(zip(names, opened.run(None, dict(feeds)), strict=True))


def saved(graph, folder):
    path = nbp.save(graph, folder / "saved.onnx")
    onnx.checker.check_model(path, full_check=True)
    return path


def check_case(case, folder):
    """A random graph after its passes. Each open dimension gets a name of its own."""
    graph, feeds = case.graph()
    for value in graph.inputs:
        dims = enumerate(value.shape)
        value.shape = tuple(f"{value.name}{i}" if isinstance(d, str) else d for i, d in dims)
    infer_shapes(graph)
    path = saved(nbp.DfgPassManager(case.passes).run(graph).graph, folder)
    expected, compare = nbp.interpret(graph, feeds), case.comparison(graph, feeds)
    compare(run(path, feeds), expected, TOLERANCE)
    compare(nbp.interpret(nbp.load(path), feeds), expected, TOLERANCE)
