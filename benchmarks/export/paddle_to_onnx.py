"""FOLDER NAME/inference.pdmodel...: convert each Paddle 2 model to FOLDER/NAME/model.onnx."""

import sys
from pathlib import Path

import paddle2onnx

if __name__ == "__main__":
    folder, *sources = map(Path, sys.argv[1:])
    for source in sources:
        target = folder / source.parent.name / "model.onnx"
        target.parent.mkdir()
        weights = source.with_suffix(".pdiparams")
        paddle2onnx.export(str(source), str(weights), str(target), opset_version=14)
