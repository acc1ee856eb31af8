"""Layers whose random weights keep activations near unit size."""

import math
from typing import Any

import numpy as np

from nbpasses.builder import GraphBuilder, Tensor
from nbpasses.ir import ArrayWeight, Dim, Graph
from nbpasses.ops.dimensions import DECLARED

#: One side for a square image, or (height, width).
Size = Dim | tuple[Dim, Dim]

RELU_GAIN = math.sqrt(2)


class Layers(GraphBuilder):
    def __init__(self, name: str, seed: int) -> None:
        super().__init__(name)
        self._random = np.random.default_rng(seed)

    def resizable(self, y: Tensor, *labels: str | None) -> Graph:
        """The graph, in which `with_shapes` may change the dimensions of `x` that have a label."""
        graph = self.build(y=y)
        pairs = zip(graph.inputs[0].shape or (), labels, strict=True)
        shape = tuple(label if label and isinstance(dim, int) else dim for dim, label in pairs)
        graph.attrs[DECLARED] = {"x": shape}
        return graph

    def image(self, batch: Dim, size: Size) -> Tensor:
        return self.input(
            "x", (batch, 3, *(size if isinstance(size, tuple | list) else [size] * 2))
        )

    def random(self, *shape: int, spread: float, centre: float = 0) -> Tensor:
        """Uniform, with standard deviation `spread`."""
        array = self._random.random(shape, np.float32)
        array *= spread * math.sqrt(12)
        array += centre - spread * math.sqrt(3)
        return self.weight(ArrayWeight(array))

    def conv(
        self,
        x: Tensor,
        filters: int,
        kernel: int = 1,
        *,
        gain: float = 1,
        groups: int = 1,
        bias: bool = False,
        **attrs: Any,
    ) -> Tensor:
        depth = int(x.shape[1]) // groups
        weight = self.random(filters, depth, kernel, kernel, spread=gain / kernel / depth**0.5)
        offsets = self.random(filters, spread=0.05) if bias else None
        attrs = {"padding": kernel // 2, "groups": groups} | attrs
        result: Tensor = self.conv2d(x, weight, offsets, **attrs)
        return result

    def norm(self, x: Tensor, gain: float = 1, name: str | None = None) -> Tensor:
        channels = int(x.shape[1])
        scale = self.random(channels, centre=gain, spread=gain / 10)
        bias, mean = self.random(channels, spread=0.02), self.random(channels, spread=0.02)
        variance = self.random(channels, centre=1, spread=0.1)
        result: Tensor = self.batch_norm(x, scale, bias, mean, variance, name=name)
        return result

    def conv_norm(
        self, x: Tensor, filters: int, kernel: int = 1, *, then: str = "", **attrs: Any
    ) -> Tensor:
        """A convolution, a batch norm, and the activation `then`."""
        gain = attrs.pop("gain", RELU_GAIN if then else 1)
        x = self.norm(self.conv(x, filters, kernel, **attrs), gain)
        return self.op(then, x) if then else x

    def dense(self, x: Tensor, width: int) -> Tensor:
        depth = int(x.shape[-1])
        return x @ self.random(depth, width, spread=depth**-0.5) + self.random(width, spread=0.05)

    def token_norm(self, x: Tensor) -> Tensor:
        width = int(x.shape[-1])
        scale, bias = self.random(width, centre=1, spread=0.1), self.random(width, spread=0.05)
        result: Tensor = self.layer_norm(x, scale, bias)
        return result
