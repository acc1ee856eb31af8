"""One function for each peer runtime: it loads a model file and returns a function that runs it.

A runner takes {input name: array} and returns the outputs in the model's order. Each runtime is
imported on first use, so that a process holds only the one that it measures.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

Runner = Callable[[Mapping[str, "NDArray[Any]"]], list["NDArray[Any]"]]
Shapes = Mapping[str, tuple[int, ...]]


def oracle(path: Path) -> Runner:
    """The model's own runtime with its optimisations off: the answer that others must match."""
    engine = onnxruntime if path.suffix == ".onnx" else paddle
    return engine(path, optimize=False)


def paddle(path: Path, *, threads: int = 1, optimize: bool = True) -> Runner:
    """Paddle Inference on a `.pdmodel` or `.json`. `optimize` turns on its passes and oneDNN."""
    os.environ.setdefault("GLOG_minloglevel", "2")
    from paddle import inference

    config = inference.Config(str(path), str(path.with_suffix(".pdiparams")))
    config.disable_gpu()
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(threads)
    config.switch_ir_optim(optimize)
    if optimize:
        config.enable_onednn()
        if path.suffix == ".pdmodel":  # Paddle 3.3 raises when a PIR model asks for this
            config.enable_memory_optim()
    else:
        config.disable_onednn()
    predictor = inference.create_predictor(config)

    def run(feed: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        for name, array in feed.items():
            predictor.get_input_handle(name).copy_from_cpu(array)
        predictor.run()
        names = predictor.get_output_names()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in names]

    return run


def onnxruntime(path: Path, *, threads: int = 1, optimize: bool = True) -> Runner:
    """ONNX Runtime's CPU provider. `optimize` turns on its graph optimisations."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: list(session.run(None, dict(feed)))


def openvino(path: Path, *, threads: int = 1, shapes: Shapes | None = None) -> Runner:
    """OpenVINO in float32, tuned for latency. It is fastest when given static `shapes`."""
    # Importing the model converter starts the telemetry package, where one is installed.
    for blocked in ("openvino_telemetry", "openvino.tools.ovc"):
        sys.modules[blocked] = None  # type: ignore[assignment]
    import openvino as ov

    core = ov.Core()
    model = core.read_model(path)
    if shapes:
        model.reshape({name: list(shape) for name, shape in shapes.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feed: list(request.infer(dict(feed), share_inputs=True).to_tuple())
