"""Convolutional networks. Each takes the image `x` and gives `y`."""

from nbpasses.builder import Tensor
from nbpasses.errors import InputError
from nbpasses.ir import Dim, Graph
from nbpasses.zoo.layers import RELU_GAIN, Layers, Size

_IMAGE = ("batch", None, "height", "width")
# Expansion, channels, blocks and first stride of each stage.
_MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]
_RESNET_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}


def teaching(size: Size = 32, *, batch: Dim = 1, seed: int = 0) -> Graph:
    """Ten ops: a stem, one residual block with a wide middle, and a head."""
    b = Layers("teaching", seed)
    x = b.image(batch, size)
    stem = b.relu(b.norm(b.conv(x, 16, 3, gain=RELU_GAIN, name="stem"), name="norm"), name="skip")
    wide = b.relu(b.conv(stem, 64, gain=RELU_GAIN, bias=True, name="widen"), name="wide")
    joined = b.add(b.conv(wide, 16, 3, bias=True, name="narrow"), stem, name="join")
    pooled = b.pool2d(b.relu(joined, name="block"), kernel=2, stride=2, name="pool")
    return b.resizable(b.conv(pooled, 4, bias=True, name="head"), *_IMAGE)


def mobilenet_v2(
    size: Size = 224, *, batch: Dim = 1, width: float = 1.0, classes: int = 1000, seed: int = 0
) -> Graph:
    """Inverted residual blocks. `width` scales every number of channels."""

    def scaled(channels: int) -> int:
        return max(8, round(channels * width / 8) * 8)

    b = Layers("mobilenet_v2", seed)
    with b.scope("stem"):
        x = b.conv_norm(b.image(batch, size), scaled(32), 3, stride=2, then="relu6")
    for stage, (expansion, channels, blocks, stride) in enumerate(_MOBILENET_STAGES, 1):
        for block in range(blocks):
            with b.scope(f"stage{stage}"), b.scope(f"block{block + 1}"):
                x = _inverted_residual(b, x, expansion, scaled(channels), 1 if block else stride)
    with b.scope("head"):
        x = b.conv_norm(x, max(1280, scaled(1280)), then="relu6")
        return b.resizable(_classified(b, x, classes), *_IMAGE)


def _inverted_residual(b: Layers, x: Tensor, expansion: int, channels: int, stride: int) -> Tensor:
    hidden = int(x.shape[1]) * expansion
    y = b.conv_norm(x, hidden, then="relu6") if expansion > 1 else x
    y = b.conv_norm(y, hidden, 3, stride=stride, groups=hidden, then="relu6")
    if stride == 1 and channels == x.shape[1]:
        return x + b.conv_norm(y, channels, gain=0.5)
    return b.conv_norm(y, channels)


def _classified(b: Layers, x: Tensor, classes: int) -> Tensor:
    return b.dense(b.flatten(b.adaptive_pool2d(x)), classes)


def resnet(
    size: Size = 224,
    *,
    depth: int = 50,
    batch: Dim = 1,
    channels: int = 64,
    classes: int = 1000,
    seed: int = 0,
) -> Graph:
    """`depth` is 18, 34, 50 or 101; `channels` is the width of the first stage."""
    if depth not in _RESNET_STAGES:
        raise InputError(f"the depth must be one of {list(_RESNET_STAGES)}, not {depth!r}")
    b = Layers(f"resnet{depth}", seed)
    with b.scope("stem"):
        x = b.conv_norm(b.image(batch, size), channels, 7, stride=2, then="relu")
        x = b.pool2d(x, kernel=3, stride=2, padding=1)
    for stage, blocks in enumerate(_RESNET_STAGES[depth]):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            with b.scope(f"stage{stage + 1}"), b.scope(f"block{block + 1}"):
                x = _residual(b, x, channels << stage, stride, bottleneck=depth >= 50)
    with b.scope("head"):
        return b.resizable(_classified(b, x, classes), *_IMAGE)


def _residual(b: Layers, x: Tensor, channels: int, stride: int, *, bottleneck: bool) -> Tensor:
    y = b.conv_norm(x, channels, then="relu") if bottleneck else x
    y = b.conv_norm(y, channels, 3, stride=stride, then="relu")
    filters, kernel = (4 * channels, 1) if bottleneck else (channels, 3)
    y = b.conv_norm(y, filters, kernel, gain=0.3)
    if stride > 1 or filters != x.shape[1]:
        x = b.conv_norm(x, filters, stride=stride)
    result: Tensor = b.relu(y + x)
    return result


def unet(
    size: Size = 256,
    *,
    batch: Dim = 1,
    channels: int = 32,
    levels: int = 4,
    classes: int = 2,
    seed: int = 0,
) -> Graph:
    """An encoder and a decoder joined by long skips. Each side is a multiple of `2 ** levels`."""
    b = Layers("unet", seed)
    x, skips = b.image(batch, size), []
    if any(isinstance(side, int) and side % 2**levels for side in x.shape[2:]):
        raise InputError(f"with {levels} levels the size must be a multiple of {2**levels}")

    def twice(x: Tensor, filters: int) -> Tensor:
        return b.conv_norm(b.conv_norm(x, filters, 3, then="relu"), filters, 3, then="relu")

    for level in range(levels):
        with b.scope(f"down{level + 1}"):
            skips.append(twice(x, channels << level))
            x = b.pool2d(skips[-1], kernel=2, stride=2)
    with b.scope("bottom"):
        x = twice(x, channels << levels)
    for level in reversed(range(levels)):
        with b.scope(f"up{level + 1}"):
            filters = channels << level
            weight = b.random(2 * filters, filters, 2, 2, spread=(2 * filters) ** -0.5)
            x = b.conv2d_transpose(x, weight, b.random(filters, spread=0.05), stride=2)
            x = twice(b.concat(skips[level], x, axis=1), filters)
    with b.scope("head"):
        return b.resizable(b.conv(x, classes, bias=True), *_IMAGE)
