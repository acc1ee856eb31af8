# mypy: allow-subclassing-any
"""Small networks in the shape of well-known ones that transformers lacks."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional

Tensor = Any
Module = Any


class Wired(nn.Module):
    """Computes `wiring(x, *parts)`."""

    def __init__(self, wiring: Callable[..., Tensor], *parts: Module) -> None:
        super().__init__()
        self.wiring = wiring
        self.parts = nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Tensor:
        return self.wiring(x, *self.parts)


class Gain(nn.Module):
    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.factors = nn.Parameter(torch.ones(shape))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factors


def _residual(*layers: Module, shortcut: Module = None) -> Module:
    body = nn.Sequential(*layers)
    return Wired(lambda x, body, skip: body(x) + skip(x), body, shortcut or nn.Identity())


def _conv(
    ins: int, outs: int, size: int = 1, stride: int = 1, groups: int = 1, act: Any = nn.ReLU
) -> Module:
    conv = nn.Conv2d(ins, outs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outs), act())


def _stem() -> Module:
    return nn.Sequential(_conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1))


def _head(width: int) -> Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 100))


def _residual_network(widths: list[int], body: Callable[[int, int, int], list[Module]]) -> Module:
    layers = [_stem()]
    for index, (ins, outs) in enumerate(pairwise([64, *widths])):
        stride = 2 if index and ins != outs else 1
        shortcut = None if ins == outs else _conv(ins, outs, 1, stride, act=nn.Identity)
        layers += [_residual(*body(ins, outs, stride), shortcut=shortcut), nn.ReLU()]
    return nn.Sequential(*layers, _head(widths[-1]))


def resnet() -> Module:
    def body(ins: int, outs: int, stride: int) -> list[Module]:
        return [_conv(ins, outs, 3, stride), _conv(outs, outs, 3, act=nn.Identity)]

    return _residual_network([64, 128, 256], body)


def _squeeze(ins: int, outs: int) -> Module:
    narrow = nn.Conv2d(ins, ins // 8, 1)
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), narrow, nn.ReLU(), nn.Conv2d(ins // 8, outs, 1))


def se_resnext() -> Module:
    def body(ins: int, outs: int, stride: int) -> list[Module]:
        width = outs // 2
        gate = Wired(lambda x, squeeze: x * squeeze(x).sigmoid(), _squeeze(outs, outs))
        grouped = _conv(width, width, 3, stride, groups=32)
        return [_conv(ins, width), grouped, _conv(width, outs, act=nn.Identity), gate]

    return _residual_network([256, 256, 512, 512, 1024], body)


def resnest() -> Module:
    def split_attention(x: Tensor, squeeze: Module) -> Tensor:
        batch, channels, height, width = x.shape
        halves = x.reshape(batch, 2, channels // 2, height, width)
        shares = squeeze(halves.sum(1)).reshape(batch, 2, -1).softmax(1)
        return (halves * shares.reshape(batch, 2, -1, 1, 1)).sum(1)

    def body(ins: int, outs: int, stride: int) -> list[Module]:
        width = outs // 4
        return [
            _conv(ins, width),
            _conv(width, 2 * width, 3, groups=2),
            Wired(split_attention, _squeeze(width, 2 * width)),
            nn.AvgPool2d(3, stride, 1) if stride > 1 else nn.Identity(),
            _conv(width, outs, act=nn.Identity),
        ]

    return _residual_network([256, 256, 512, 1024], body)


def densenet() -> Module:
    def activated(ins: int, outs: int, size: int) -> Module:
        conv = nn.Conv2d(ins, outs, size, padding=size // 2, bias=False)
        return nn.Sequential(nn.BatchNorm2d(ins), nn.ReLU(), conv)

    def block(x: Tensor, *layers: Module) -> Tensor:
        features = [x]
        for layer in layers:
            features.append(layer(torch.cat(features, 1)))
        return torch.cat(features, 1)

    layers, width = [_stem()], 64
    for count in (6, 4):
        widths = range(width, width + 32 * count, 32)
        grown = [nn.Sequential(activated(ins, 128, 1), activated(128, 32, 3)) for ins in widths]
        width = widths.stop // 2
        layers += [Wired(block, *grown), activated(widths.stop, width, 1), nn.AvgPool2d(2)]
    return nn.Sequential(*layers, _head(width))


def alexnet() -> Module:
    layers = []
    for conv in (nn.Conv2d(3, 96, 11, 4, 2), nn.Conv2d(96, 256, 5, padding=2, groups=2)):
        layers += [conv, nn.ReLU(), nn.LocalResponseNorm(5), nn.MaxPool2d(3, 2)]
    layers += [nn.Conv2d(256, 256, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(9216, 256), nn.ReLU(), nn.Linear(256, 100))


def convmixer(width: int = 256) -> Module:
    def normed(conv: Module) -> Module:
        return nn.Sequential(conv, nn.GELU(), nn.BatchNorm2d(width))

    layers = [normed(nn.Conv2d(3, width, 7, 7))]
    for _ in range(4):
        depthwise = normed(nn.Conv2d(width, width, 9, padding=4, groups=width))
        layers += [_residual(depthwise), normed(nn.Conv2d(width, width, 1))]
    return nn.Sequential(*layers, _head(width))


def _mlp(width: int, hidden: int) -> Module:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


def _token_network(width: int, patch: int, mixer: Callable[[], Module]) -> Module:
    patches = nn.Conv2d(3, width, patch, patch)
    layers = [Wired(lambda x, patches: patches(x).flatten(2).transpose(1, 2), patches)]
    for _ in range(2):
        layers.append(_residual(nn.LayerNorm(width), mixer()))
        layers.append(_residual(nn.LayerNorm(width), _mlp(width, 4 * width)))
    mean = Wired(lambda x: x.mean(1))
    return nn.Sequential(*layers, nn.LayerNorm(width), mean, nn.Linear(width, 100))


def mlp_mixer() -> Module:
    def across_tokens(x: Tensor, mlp: Module) -> Tensor:
        return mlp(x.transpose(1, 2)).transpose(1, 2)

    return _token_network(512, 16, lambda: Wired(across_tokens, _mlp(196, 256)))


def gmlp(width: int = 256) -> Module:
    def gated(x: Tensor, norm: Module, across_tokens: Module) -> Tensor:
        kept, gate = x.chunk(2, -1)
        return kept * across_tokens(norm(gate).transpose(1, 2)).transpose(1, 2)

    def mixer() -> Module:
        gate = Wired(gated, nn.LayerNorm(3 * width), nn.Linear(196, 196))
        wide = nn.Linear(width, 6 * width)
        return nn.Sequential(wide, nn.GELU(), gate, nn.Linear(3 * width, width))

    return _token_network(width, 16, mixer)


def xcit(width: int = 192, heads: int = 4) -> Module:
    def across_channels(x: Tensor, project: Module, temperature: Module, merge: Module) -> Tensor:
        parts = project(x).reshape(*x.shape[:2], 3, heads, -1).permute(2, 0, 3, 4, 1)
        query, key, value = parts.unbind(0)
        query, key = functional.normalize(query, dim=-1), functional.normalize(key, dim=-1)
        mixed = temperature(query @ key.transpose(-2, -1)).softmax(-1) @ value
        return merge(mixed.permute(0, 3, 1, 2).reshape(x.shape))

    def mixer() -> Module:
        project, merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        return Wired(across_channels, project, Gain(heads, 1, 1), merge)

    return _token_network(width, 8, mixer)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [16, 32, 64, 128]
        self.downs = nn.ModuleList(self._pair(*pair) for pair in pairwise([3, *widths]))
        narrowing = list(pairwise(reversed(widths)))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, 2) for pair in narrowing)
        self.merges = nn.ModuleList(self._pair(*pair) for pair in narrowing)
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def _pair(ins: int, outs: int) -> Module:
        return nn.Sequential(_conv(ins, outs, 3), _conv(outs, outs, 3))

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.downs[0](x)]
        for down in self.downs[1:]:
            skips.append(down(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, merge in zip(self.ups, self.merges, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


def segnet() -> Module:
    def level(x: Tensor, down: Module, inner: Module, up: Module) -> Tensor:
        pooled, places = functional.max_pool2d(down(x), 2, return_indices=True)
        return up(functional.max_unpool2d(inner(pooled), places, 2))

    network = _conv(64, 64, 3)
    for outer, inner in ((32, 64), (3, 32)):
        network = Wired(level, _conv(outer, inner, 3), network, _conv(inner, outer, 3))
    return network


def pointnet() -> Module:
    def shared(*widths: int) -> Module:
        return nn.Sequential(
            *(
                nn.Sequential(nn.Conv1d(ins, outs, 1), nn.BatchNorm1d(outs), nn.ReLU())
                for ins, outs in pairwise(widths)
            )
        )

    def with_summary(x: Tensor, layers: Module) -> Tensor:
        return torch.cat([x, layers(x).amax(2, keepdim=True).repeat(1, 1, x.shape[2])], 1)

    summary = Wired(with_summary, shared(64, 128, 512))
    return nn.Sequential(shared(3, 64), summary, shared(576, 256, 128), nn.Conv1d(128, 16, 1))


def super_resolution(width: int = 32) -> Module:
    def conv(ins: int = width, outs: int = width) -> Module:
        return nn.Conv2d(ins, outs, 3, padding=1)

    blocks = [_residual(conv(), nn.PReLU(width), conv()) for _ in range(3)]
    larger = [conv(outs=4 * width), nn.PixelShuffle(2), conv(outs=3)]
    return nn.Sequential(conv(ins=3), _residual(*blocks, conv()), *larger)


def style_transfer() -> Module:
    def conv(ins: int, outs: int, size: int, stride: int = 1) -> Module:
        layer = nn.Conv2d(ins, outs, size, stride, size // 2, padding_mode="reflect")
        return nn.Sequential(layer, nn.InstanceNorm2d(outs, affine=True), nn.ReLU())

    layers = [conv(3, 16, 9), conv(16, 32, 3, 2), conv(32, 64, 3, 2)]
    layers += [_residual(conv(64, 64, 3), conv(64, 64, 3)[:2]) for _ in range(2)]
    for width in (64, 32):
        layers += [nn.Upsample(scale_factor=2), conv(width, width // 2, 3)]
    return nn.Sequential(*layers, conv(16, 3, 9)[0])


def _silu_conv(ins: int, outs: int, size: int = 1, stride: int = 1) -> Module:
    return _conv(ins, outs, size, stride, act=nn.SiLU)


def _cross_stage(ins: int, outs: int) -> Module:
    def wiring(x: Tensor, first: Module, inner: Module, last: Module) -> Tensor:
        kept, worked = first(x).chunk(2, 1)
        return last(torch.cat([kept, worked, inner(worked)], 1))

    half = outs // 2
    inner = _residual(_silu_conv(half, half, 3), _silu_conv(half, half, 3))
    return Wired(wiring, _silu_conv(ins, outs), inner, _silu_conv(3 * half, outs))


class Yolo(nn.Module):
    """Cross-stage blocks, a pyramid of pools, a top-down neck, and boxes as distributions."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _silu_conv(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_silu_conv(ins, outs, 3, 2), _cross_stage(outs, outs))
            for ins, outs in pairwise([16, 32, 64, 128, 256])
        )
        self.narrow, self.widen = _silu_conv(256, 128), _silu_conv(512, 256)
        self.neck = nn.ModuleList([_cross_stage(384, 128), _cross_stage(192, 64)])
        self.boxes, self.classes = (
            nn.ModuleList(
                nn.Sequential(_silu_conv(ins, outs, 3), nn.Conv2d(outs, outs, 1))
                for ins in (256, 128, 64)
            )
            for outs in (64, 80)
        )
        self.expectation = nn.Conv2d(16, 1, 1, bias=False)
        self.expectation.weight.data = torch.arange(16.0).view(1, 16, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.stem(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        pools = [self.narrow(maps.pop())]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        levels = [self.widen(torch.cat(pools, 1))]
        for merge in self.neck:
            larger = functional.interpolate(levels[-1], scale_factor=2)
            levels.append(merge(torch.cat([larger, maps.pop()], 1)))
        found = [
            torch.cat([boxes(level), classes(level)], 1).flatten(2)
            for level, boxes, classes in zip(levels, self.boxes, self.classes, strict=True)
        ]
        bins, scores = torch.cat(found, 2).split([64, 80], 1)
        sides = self.expectation(bins.view(len(x), 4, 16, -1).transpose(1, 2).softmax(1))
        return torch.cat([sides.view(len(x), 4, -1), scores.sigmoid()], 1)


class Crnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = []
        for index, pair in enumerate(pairwise([1, 32, 64, 128, 128])):
            layers += [_conv(*pair, 3), nn.MaxPool2d(2 if index < 2 else (2, 1))]
        self.features = nn.Sequential(*layers, nn.Conv2d(128, 256, (2, 1)), nn.ReLU())
        self.lstm = nn.LSTM(256, 256, bidirectional=True)
        self.gru = nn.GRU(512, 128, bidirectional=True)
        self.head = nn.Linear(256, 100)

    def forward(self, x: Tensor) -> Tensor:
        columns = self.features(x).squeeze(2).permute(2, 0, 1)
        return self.head(self.gru(self.lstm(columns)[0])[0]).log_softmax(2)


def vocoder() -> Module:
    """As HiFi-GAN: each upsampling is followed by the mean of branches of dilated filters."""

    def branch(width: int, size: int) -> Module:
        convs = [nn.Conv1d(width, width, size, 1, gap * (size // 2), gap) for gap in (1, 3)]
        return nn.Sequential(*(_residual(nn.LeakyReLU(0.1), conv) for conv in convs))

    layers = [nn.Conv1d(80, 128, 7, padding=3)]
    for width, factor in ((64, 8), (32, 8), (16, 4)):
        larger = nn.ConvTranspose1d(2 * width, width, 2 * factor, factor, factor // 2)
        branches = [branch(width, size) for size in (3, 5, 7)]
        mean = Wired(lambda x, a, b, c: (a(x) + b(x) + c(x)) / 3, *branches)
        layers += [nn.LeakyReLU(0.1), larger, mean]
    return nn.Sequential(*layers, nn.LeakyReLU(), nn.Conv1d(16, 1, 7, padding=3), nn.Tanh())


def tasnet(width: int = 256) -> Module:
    def block(gap: int) -> Module:
        depthwise = nn.Conv1d(width, width, 3, 1, gap, gap, groups=width)
        wide = [nn.Conv1d(64, width, 1), nn.PReLU(), nn.GroupNorm(1, width), depthwise, nn.PReLU()]
        return _residual(*wide, nn.Conv1d(width, 64, 1))

    blocks = [block(gap) for gap in (1, 2, 4, 8)]
    mask = nn.Sequential(nn.Conv1d(width, 64, 1), *blocks, nn.Conv1d(64, width, 1), nn.Sigmoid())
    masked = Wired(lambda x, mask: x * mask(x), mask)
    encoder, decoder = nn.Conv1d(1, width, 16, 8), nn.ConvTranspose1d(width, 1, 16, 8)
    return nn.Sequential(nn.ReflectionPad1d(8), encoder, nn.ReLU(), masked, decoder)


def r2plus1d() -> Module:
    def conv(ins: int, outs: int, stride: int = 1) -> Module:
        space = nn.Conv3d(ins, outs, (1, 3, 3), (1, stride, stride), (0, 1, 1), bias=False)
        time = nn.Conv3d(outs, outs, (3, 1, 1), 1, (1, 0, 0), bias=False)
        return nn.Sequential(space, nn.BatchNorm3d(outs), nn.ReLU(), time, nn.BatchNorm3d(outs))

    layers = []
    for ins, outs in pairwise([3, 32, 64, 128]):
        layers += [conv(ins, outs, 2), nn.ReLU(), _residual(conv(outs, outs)), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(128, 100))


def audio_tagger(window: int = 512) -> Module:
    """The spectrogram is part of the network, as a convolution with the Fourier basis."""

    def log_mel(x: Tensor, fourier: Module, mel: Module) -> Tensor:
        real, imaginary = fourier(x).chunk(2, 1)
        power = (real**2 + imaginary**2).transpose(1, 2)
        return mel(power).clamp(min=1e-10).log().unsqueeze(1)

    basis = torch.fft.rfft(torch.diag(torch.hann_window(window))).T
    fourier = nn.Conv1d(1, 2 * len(basis), window, 160, window // 2, bias=False)
    fourier.weight.data = torch.cat([basis.real, basis.imag]).unsqueeze(1)
    mel = nn.Linear(len(basis), 64, bias=False)
    distances = torch.arange(len(basis)) - torch.linspace(4, len(basis) - 4, 64).unsqueeze(1)
    mel.weight.data = (1 - distances.abs() / 4).clamp(min=0)
    layers = [Wired(log_mel, fourier, mel), nn.BatchNorm2d(1)]
    for pair in pairwise([1, 32, 64, 128]):
        layers += [_conv(*pair, 3), nn.AvgPool2d(2)]
    return nn.Sequential(*layers, _head(128))


def temporal_shift() -> Module:
    """The batch holds a clip's frames, which pass some channels to their neighbours."""

    def shift(x: Tensor) -> Tensor:
        shifted, eighth = torch.zeros_like(x), x.shape[1] // 8
        shifted[:-1, :eighth] = x[1:, :eighth]
        shifted[1:, eighth : 2 * eighth] = x[:-1, eighth : 2 * eighth]
        shifted[:, 2 * eighth :] = x[:, 2 * eighth :]
        return shifted

    def body(ins: int, outs: int, stride: int) -> list[Module]:
        return [Wired(shift), _conv(ins, outs, 3, stride), _conv(outs, outs, 3, act=nn.Identity)]

    return _residual_network([64, 128], body)
