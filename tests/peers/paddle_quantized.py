"""A small network in each form that PaddleSlim's quantisers write. Run it with Paddle 2."""

import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.quantization import ImperativeQuantAware
from paddle.static.quantization import PostTrainingQuantization

SHAPE = (2, 3, 12, 10)
FILES = {"model_filename": "model.pdmodel", "params_filename": "model.pdiparams"}
SPEC = [paddle.static.InputSpec([None, *SHAPE[1:]], name="x")]
BATCHES = np.random.default_rng(0).standard_normal((4, *SHAPE), np.float32)


class Images(paddle.io.IterableDataset):
    def __iter__(self):
        return ((image,) for image in np.concatenate(BATCHES))


def network():
    paddle.seed(0)
    return nn.Sequential(
        *(nn.Conv2D(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2D(16, 16, 3, groups=16)),
        *(nn.Conv2D(16, 24, 1), nn.Hardswish(), nn.AvgPool2D(4), nn.Flatten(), nn.Linear(96, 20)),
    )


def aware(folder, weights, onnx_format):
    model = network()
    quantizer = ImperativeQuantAware(weight_quantize_type=weights, onnx_format=onnx_format)
    quantizer.quantize(model)
    for batch in BATCHES:
        model(paddle.to_tensor(batch))
    model.eval()
    quantizer.save_quantized_model(model, str(folder / "model"), SPEC)


def after_training(folder, plain, weights, onnx_format):
    x = paddle.static.data("x", [None, *SHAPE[1:]])
    quantizer = PostTrainingQuantization(
        paddle.static.Executor(paddle.CPUPlace()),
        str(plain),
        data_loader=paddle.io.DataLoader(Images(), feed_list=[x], return_list=False, batch_size=2),
        batch_nums=len(BATCHES),
        algo="abs_max",
        weight_quantize_type=weights,
        onnx_format=onnx_format,
        **FILES,
    )
    quantizer.quantize()
    quantizer.save_quantized_model(str(folder), **FILES)


def record(folder):
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.static.scope_guard(paddle.static.Scope()):
        program, _, fetches = paddle.static.load_inference_model(str(folder / "model"), executor)
        x = BATCHES[0] * 1.5  # Some of it saturates.
        np.savez(folder / "known.npz", x=x, y=executor.run(program, {"x": x}, fetches)[0])


if __name__ == "__main__":
    root = Path(sys.argv[1])
    forms = {
        "by-tensor": ("abs_max", False),
        "by-channel": ("channel_wise_abs_max", False),
        "linear": ("channel_wise_abs_max", True),
    }
    paddle.jit.save(network(), str(root / "plain" / "model"), SPEC)
    for name, form in forms.items():
        aware(root / f"aware-{name}", *form)
    paddle.enable_static()
    for name, form in forms.items():
        with paddle.static.scope_guard(paddle.static.Scope()):
            after_training(root / f"after-{name}", root / "plain", *form)
        record(root / f"after-{name}")
        record(root / f"aware-{name}")
