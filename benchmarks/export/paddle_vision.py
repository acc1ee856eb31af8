"""FOLDER NAME...: save seeded paddle.vision networks. Paddle 2 writes .pdmodel, Paddle 3 PIR."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from benchmarks import inputs

_CONSTRUCTORS = {
    "mobilenet_v3": "mobilenet_v3_large",
    "shufflenet_v2": "shufflenet_v2_x1_0",
    "squeezenet": "squeezenet1_1",
}


def build(name: str) -> Any:
    """An untrained network whose outputs do not vanish and depend on every parameter."""
    paddle.seed(0)
    network = getattr(paddle.vision.models, _CONSTRUCTORS.get(name, name))()
    network.eval()
    rng = np.random.default_rng(0)
    for parameter in network.parameters():
        # Scales of one and biases of zero would hide mistakes in folding them.
        if len(parameter.shape) == 1:
            noise = rng.uniform(-0.2, 0.2, parameter.shape).astype(np.float32)
            parameter.set_value(parameter.numpy() + noise)
    for layer in network.sublayers():
        if hasattr(layer, "_variance"):
            layer.register_forward_pre_hook(_set_statistics)
    with paddle.no_grad():
        network(paddle.to_tensor(inputs.photos((4, 3, 192, 192), np.random.default_rng(1))))
    for layer in network.sublayers():
        layer._forward_pre_hooks.clear()
    return network


def _set_statistics(batch_norm: Any, operands: Any) -> None:
    batch = operands[0].numpy()
    batch_norm._mean.set_value(batch.mean(axis=(0, 2, 3)))
    batch_norm._variance.set_value(batch.var(axis=(0, 2, 3)))


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    for family in names:
        # Paddle 2 can save ShuffleNet's channel shuffle with only one unknown dimension.
        side = 224 if family == "shufflenet_v2" else None
        image = paddle.static.InputSpec([None, 3, side, side], "float32", "x")
        paddle.jit.save(build(family), str(Path(folder, family, "inference")), input_spec=[image])
