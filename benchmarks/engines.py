"""One function for each peer runtime: it loads a model file and returns a function that runs it.

A runner takes {input name: array} and returns the outputs in the model's order. Each runtime is
imported on first use, so that a process holds only the one that it measures.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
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


def onnxruntime(path: Path | bytes, *, threads: int = 1, optimize: bool = True) -> Runner:
    """ONNX Runtime's CPU provider. `optimize` turns on its graph optimisations."""
    session = onnxruntime_session(path, threads=threads, optimize=optimize)
    return lambda feed: list(session.run(None, dict(feed)))


def onnxruntime_session(path: Path | bytes, *, threads: int = 1, optimize: bool = True) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def openvino(
    path: Path, *, threads: int = 1, shapes: Shapes | None = None, precision: str = "f32"
) -> Runner:
    """OpenVINO, tuned for latency. It is fastest when given static `shapes`."""
    # Importing the model converter starts the telemetry package, where one is installed.
    for blocked in ("openvino_telemetry", "openvino.tools.ovc"):
        sys.modules[blocked] = None  # type: ignore[assignment]
    import openvino as ov

    core = ov.Core()
    model = core.read_model(path)
    if shapes:
        model.reshape({name: list(shape) for name, shape in shapes.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feed: list(request.infer(dict(feed), share_inputs=True).to_tuple())


def ncnn(path: Path, *, threads: int = 1, winograd: bool = True) -> Runner:
    """ncnn in float32, on a `.param` file from pnnx. The feed must be in the model's order.

    A batch runs one sample at a time, which takes ncnn much less memory.
    """
    import ncnn
    import numpy as np

    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_winograd_convolution = winograd
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_packed = net.opt.use_bf16_storage = False
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        raise RuntimeError("ncnn cannot load the converted model")

    def run_sample(arrays: Iterable[NDArray[Any]]) -> list[NDArray[Any]]:
        outputs = []
        with net.create_extractor() as extractor:
            for index, array in enumerate(arrays):
                # As in the script that pnnx writes: a Mat does not own the array that it wraps.
                extractor.input(f"in{index}", ncnn.Mat(array).clone())
            for name in net.output_names():
                status, output = extractor.extract(name)
                if status:
                    raise RuntimeError(f"ncnn cannot compute {name}: status {status}")
                outputs.append(output.numpy()[None])
        return outputs

    def run(feed: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        answers = [run_sample(sample) for sample in zip(*feed.values(), strict=True)]
        if len(answers) == 1:
            return answers[0]
        return [np.concatenate(parts) for parts in zip(*answers, strict=True)]

    return run
