# mypy: allow-subclassing-any, allow-untyped-decorators
"""NAME...: export networks with open dimensions into the cache."""

import math
import sys
import traceback
import warnings
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from benchmarks import cache
from benchmarks.export.modules import Module, Tensor, Wired, _conv, _head
from benchmarks.export.survey import _build, _example, _imitate_training
from benchmarks.survey import files
from benchmarks.survey.open_manifest import OPEN_NETWORKS, Open


def googlenet() -> Module:
    """Pools in ceil mode, and the padded averages of Inception."""

    def mixed(ins: int, width: int) -> Module:
        average = nn.AvgPool2d(3, 1, 1, count_include_pad=False)
        branches = [_conv(ins, width, size) for size in (1, 3, 5)]
        branches.append(nn.Sequential(average, _conv(ins, width)))
        return Wired(lambda x, *parts: torch.cat([part(x) for part in parts], 1), *branches)

    pool = partial(nn.MaxPool2d, stride=2, ceil_mode=True)
    layers = [_conv(3, 32, 7, 2), pool(3), _conv(32, 64, 3), pool(3), mixed(64, 32), pool(2)]
    layers += [mixed(128, 48), nn.AvgPool2d(2, ceil_mode=True)]
    return nn.Sequential(*layers, _head(192))


def same_padding() -> Module:
    """As timm's ports of EfficientNet, which work out TensorFlow's padding from the shape."""

    def padded(x: Tensor, conv: Module) -> Tensor:
        size, stride = conv.kernel_size[0], conv.stride[0]
        tall, wide = (
            (((side / stride).ceil() - 1) * stride + size - side).clamp(min=0).long()
            for side in x.shape[2:]
        )
        return conv(functional.pad(x, (wide // 2, wide - wide // 2, tall // 2, tall - tall // 2)))

    layers = [Wired(padded, nn.Conv2d(3, 16, 3, 2)), nn.SiLU()]
    for width, size in ((16, 3), (32, 5), (64, 3)):
        depthwise = nn.Conv2d(4 * width, 4 * width, size, 2, groups=4 * width)
        layers += [_conv(width, 4 * width, act=nn.SiLU), Wired(padded, depthwise), nn.SiLU()]
        layers.append(nn.Conv2d(4 * width, 2 * width, 1))
    return nn.Sequential(*layers, _head(128))


def pspnet() -> Module:
    """A pyramid of halved maps, each of which is resized back."""

    def pyramid(x: Tensor, features: Module, head: Module, *levels: Module) -> Tensor:
        maps = [features(x)]
        small = maps[0]
        for level in levels:
            small = level(functional.interpolate(small, scale_factor=0.5, mode="bilinear"))
            maps.append(functional.interpolate(small, maps[0].shape[2:], mode="bilinear"))
        found = head(torch.cat(maps, 1))
        return functional.interpolate(found, x.shape[2:], mode="bilinear", align_corners=True)

    features = nn.Sequential(_conv(3, 32, 3, 2), _conv(32, 32, 3, 2))
    return Wired(pyramid, features, _conv(96, 8, 3), _conv(32, 32), _conv(32, 32))


def padded_unet() -> Module:
    """It takes any size, by padding each enlarged map to the size of the one that it joins."""

    def level(x: Tensor, down: Module, inner: Module, up: Module, merge: Module) -> Tensor:
        skip = down(x)
        x = up(inner(functional.max_pool2d(skip, 2)))
        tall, wide = (skip.shape[axis] - x.shape[axis] for axis in (2, 3))
        x = functional.pad(x, (wide // 2, wide - wide // 2, tall // 2, tall - tall // 2))
        return merge(torch.cat([skip, x], 1))

    network = _conv(32, 64, 3)
    for ins, width in ((16, 32), (3, 16)):
        up = nn.ConvTranspose2d(2 * width, width, 2, 2)
        network = Wired(level, _conv(ins, width, 3), network, up, _conv(2 * width, width, 3))
    return network


class _BranchesAndLoop(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second, self.cell = (nn.Linear(64, 64) for _ in range(3))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.first(x) if bool(x.mean() > 0) else self.second(x).relu()
        state = x.mean(1, keepdim=True)
        for _ in range(x.size(1) // 4 + 1):
            scores = (state @ x.transpose(1, 2) / math.sqrt(64)).softmax(-1)
            state = self.cell(scores @ x).tanh()
        return x + state


def branches_and_loop() -> Module:
    return torch.jit.script(_BranchesAndLoop())


def export(own: Open, folder: Path) -> None:
    torch.manual_seed(0)
    network, names = own.network, list(own.network.inputs)
    model = globals().get(network.builder, partial(_build, network))().eval()
    examples = tuple(_example(name, shape) for name, shape in network.inputs.items())
    if 0 in own.axes:  # The exporters take a size of 1 to be fixed.
        examples = tuple(torch.cat([example[:1]] * 2) for example in examples)
    if network.builder != "same_padding":  # Its sizes are tensors only while it is traced.
        with torch.no_grad():
            _imitate_training(model, examples)
    options: dict[str, object]
    if network.dynamo:
        shapes = tuple({axis: f"axis{axis}" for axis in own.axes} for _ in names)
        options = {"dynamic_shapes": shapes if network.is_handwritten else (shapes,)}
    else:
        options = {"dynamic_axes": {name: {a: f"axis{a}" for a in own.axes} for name in names}}
    target, opset = folder / files.FILE_NAME, 18 if network.dynamo else 17
    options |= {"input_names": names, "dynamo": network.dynamo, "opset_version": opset}
    torch.onnx.export(model, examples, target, **options)


def main() -> int:
    warnings.simplefilter("ignore")  # Tracing warns of every shape that it fixes.
    failed = False
    for name in sys.argv[1:]:
        print(f"Exporting {name}", file=sys.stderr, flush=True)
        try:
            cache.folder(OPEN_NETWORKS[name].folder_name, partial(export, OPEN_NETWORKS[name]))
        except Exception:  # The others are still worth caching.
            traceback.print_exc(limit=-3)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
