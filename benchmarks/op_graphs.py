"""A short way to write the small ONNX graphs of `op_cases`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

OPSET = 20


class Writer:
    """`g.Relu(x)` adds a node and gives its result's name. Numbers and lists become constants."""

    def __init__(self) -> None:
        self.feeds: dict[str, NDArray[Any]] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)

    def input(self, *shape: int, dtype: str = "float32", low: float = -2, high: float = 2) -> str:
        name, numbers = f"x{len(self.feeds)}", self._random.uniform(low, high, shape)
        self.feeds[name] = numbers > 0 if dtype == "bool" else numbers.astype(dtype)
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(self._random.normal(size=shape) / math.sqrt(math.prod(shape[1:])))

    def constant(self, numbers: Any) -> str:
        array, name = np.asarray(numbers), f"c{len(self._constants)}"
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def node(self, op_type: str, *operands: Any, results: int = 1, **attrs: Any) -> Any:
        inputs = [own if isinstance(own, str) else self.constant(own) for own in operands]
        outputs = [f"v{len(self._nodes)}_{index}" for index in range(results)]
        self._nodes.append(helper.make_node(op_type, inputs, outputs, **attrs))
        return outputs[0] if results == 1 else outputs

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        return partial(self.node, op_type)

    def conv(
        self, x: str, channels: int, filters: int, *taps: int, groups: int = 1, **attrs: Any
    ) -> Any:
        """With a bias, and padded to keep its size."""
        gaps = attrs.get("dilations", [1] * len(taps))
        pads = [count // 2 * gap for count, gap in zip(taps, gaps, strict=True)]
        parameters = self.weight(filters, channels // groups, *taps), self.weight(filters)
        return self.Conv(x, *parameters, group=groups, **{"pads": pads * 2, **attrs})

    def model(self, *results: str) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in results]
        graph = helper.make_graph(self._nodes, "case", inputs, outputs, self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        model.ir_version = 9
        return onnx.shape_inference.infer_shapes(model)
