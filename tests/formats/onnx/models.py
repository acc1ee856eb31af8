"""Small ONNX models for tests."""

import numpy as np
import onnx
from onnx import numpy_helper


def model_from(text, opset=18, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def saved(model, folder, **options):
    path = folder / "model.onnx"
    onnx.save(model, path, **options)
    return path


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
