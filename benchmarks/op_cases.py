"""Common ops and idioms at realistic sizes. A name that ends in `_net` is the op between two
pointwise convolutions or linear layers, where each runtime has chosen its own layout.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from benchmarks import op_idioms as idioms
from benchmarks.op_graphs import Writer
from benchmarks.op_idioms import FLOAT, MAP, Body, conv, indices, linear, op, pool, resize, upconv

CASES: dict[str, Callable[[Writer], Any]] = {}
TOKENS, CLASSES = (1, 256, 768), (1, 21, 256, 256)
IDS = {"dtype": "int64", "low": 0, "high": 1000}
BYTES = {"dtype": "uint8", "low": 0, "high": 255}


def alone(name: str, shape: Sequence[int], body: Body, **numbers: Any) -> None:
    CASES[name] = lambda g: body(g, g.input(*shape, **numbers))


def inside(name: str, shape: Sequence[int], body: Body, channels: int | None = None) -> None:
    """`channels` are those of the body's result. With 0, the body ends the network."""
    ones, channels = [1] * (len(shape) - 2), shape[1] if channels is None else channels

    def write(g: Writer) -> Any:
        y = body(g, g.conv(g.input(shape[0], 16, *shape[2:]), 16, shape[1], *ones))
        return g.conv(y, channels, 16, *ones) if channels else y

    CASES[f"{name}_net"] = write


def both(name: str, shape: Sequence[int], body: Body, channels: int | None = None) -> None:
    alone(name, shape, body)
    inside(name, shape, body, channels)


# Element-wise.
for name in (
    *("Relu", "Sigmoid", "Tanh", "Gelu", "Erf", "Exp", "Softplus", "Mish", "HardSwish", "Elu"),
    *("Selu", "Celu", "Softsign", "Neg", "Floor", "Round", "Sign", "Sin", "Cos", "Atan"),
):
    alone(name.lower(), TOKENS, op(name))
alone("log", TOKENS, op("Log"), low=0.1)
alone("pow", TOKENS, op("Pow", 0.3), low=0.1)
alone("rsqrt", TOKENS, lambda g, x: g.Reciprocal(g.Sqrt(x)), low=0.1)
alone("add", TOKENS, lambda g, x: g.Add(x, g.input(*TOKENS)))
alone("divide", TOKENS, lambda g, x: g.Div(x, g.input(*TOKENS, low=1)))
alone("subtract_row", TOKENS, lambda g, x: g.Sub(x, g.input(1, 256, 1)))
alone("scale_boxes", (1, 25200, 4), lambda g, x: g.Mul(g.Sigmoid(x), g.weight(4)))
both("prelu", MAP, lambda g, x: g.PRelu(x, g.weight(64, 1, 1)))
both("snake", (1, 64, 8000), idioms.snake)
inside("glu", (1, 512, 500), idioms.glu, 256)
alone("greater", TOKENS, op("Greater", 0.5))
both("where", MAP, lambda g, x: g.Where(g.Greater(x, 0.0), x, g.Mul(x, 0.1)))
alone(
    "masked_fill", (1, 12, 256, 256), lambda g, x: g.Where(g.input(256, 256, dtype="bool"), x, -9.0)
)
alone("in_range", TOKENS, lambda g, x: g.And(g.Greater(x, 0.0), g.Not(g.Greater(x, 1.0))))
for dtype in ("uint8", "int64", "bool"):
    alone(
        f"from_{dtype}", TOKENS, op("Cast", to=FLOAT), dtype=dtype, low=-1 if dtype == "bool" else 0
    )
alone("to_int64", TOKENS, op("Cast", to=TensorProto.INT64))
alone("from_pixels_net", (1, 640, 640, 3), idioms.from_pixels, dtype="uint8", low=0, high=255)
alone("to_pixels", (1, 3, 512, 512), idioms.to_pixels)
alone("to_half", TOKENS, op("Cast", to=TensorProto.FLOAT16))
alone("from_half", TOKENS, op("Cast", to=FLOAT), dtype="float16")
alone("normalise_pixels", (1, 512, 512, 3), idioms.normalise)
alone("box_overlaps", (500, 1, 2), lambda g, x: g.Min(x, g.input(1, 500, 2)))
STEPS = np.linspace(0.01, 0.02, 64), np.zeros(64, np.uint8)
alone("quantize_channels", MAP, op("QuantizeLinear", *STEPS, axis=1))
alone("dequantize_channels", MAP, op("DequantizeLinear", *STEPS, axis=1), **BYTES)

alone("add_integers", TOKENS, lambda g, x: g.Add(x, x), dtype="int64", high=99)
alone("divide_integers", (300, 400), op("Div", 80), **IDS)
alone("modulo_integers", (300, 400), op("Mod", 80), **IDS)
alone(
    "relative_positions",
    (400, 1),
    idioms.clipped_distances,
    **IDS,
)
alone("tan", TOKENS, op("Tan"), low=-0.9, high=0.9)
alone("modulo", TOKENS, op("Mod", 1.0, fmod=1), low=0, high=99)

# Norms, reductions and searches.
for name, body in (("softmax", "Softmax"), ("log_softmax", "LogSoftmax")):
    alone(name, (1, 200, 5000), op(body))
    both(f"{name}_channels", CLASSES, op(body, axis=1), 0)
alone("softmax_short", (1, 20000, 4), op("Softmax"))
alone("softmax_windows", (64, 3, 49, 49), op("Softmax"))
alone("softmax_box_bins", (1, 64, 8400), idioms.box_bins)
alone("layer_norm", TOKENS, lambda g, x: g.LayerNormalization(x, g.weight(768), g.weight(768)))
both("layer_norm_channels", MAP, idioms.channel_norm)
both("instance_norm", MAP, lambda g, x: g.InstanceNormalization(x, g.weight(64), g.weight(64)))
both(
    "instance_norm_1d", (1, 64, 4000), lambda g, x: g.InstanceNormalization(x, *[g.weight(64)] * 2)
)
both("group_norm", MAP, idioms.group_norm)
alone("rms_norm", TOKENS, idioms.rms_norm)
alone("rotary", TOKENS, idioms.rotary)
alone("unit_length", TOKENS, idioms.unit_length(2))
both("unit_length_channels", MAP, idioms.unit_length(1))
inside("response_norm", MAP, idioms.response_norm)
inside("spatial_gate", MAP, idioms.spatial_gate)
both("lrn", (1, 96, 55, 55), op("LRN", size=5))
alone("masked_mean", (8, 128, 384), idioms.masked_mean)
for name in ("Sum", "Max", "Min", "L2", "LogSumExp"):
    alone(f"reduce_{name.lower()}", TOKENS, op(f"Reduce{name}", [2]))
alone("reduce_prod", TOKENS, op("ReduceProd", [2]), low=0.99, high=1.01)
alone("reduce_all", (1024, 1024), op("ReduceSum"), low=0)
alone("reduce_short", (1, 25200, 4), op("ReduceMax", [2]))
both("reduce_channels", MAP, op("ReduceMean", [1]), 0)
both("reduce_width", MAP, op("ReduceMean", [3]))
alone("mean_two_axes", (8, 64, 32, 32), op("ReduceMean", [0, 2]))
alone("squares_of_batch", (64, 32, 28, 28), op("ReduceSumSquare", [0, 2, 3]))
alone("distances", (1024, 1, 3), lambda g, x: g.ReduceSumSquare(g.Sub(x, g.input(1, 256, 3)), [2]))
alone(
    "any_mask",
    (12, 256, 256),
    idioms.any_true,
    dtype="bool",
)
alone("argmax_ids", (32, 77), op("ArgMax", axis=1), **IDS | {"dtype": "int32"})
alone("argmax", (1, 200, 5000), op("ArgMax", axis=2))
alone("argmax_classes", (1, 8400, 80), op("ArgMax", axis=2))
both("argmax_channels", CLASSES, op("ArgMax", axis=1), 0)
alone("cumsum", TOKENS, op("CumSum", 2))
alone("cumsum_tokens", TOKENS, op("CumSum", 1))
alone("cumsum_reversed", TOKENS, op("CumSum", 2, reverse=1))
alone("cumsum_mask", (32, 512), op("CumSum", 1), **IDS)
alone("topk_boxes", (1, 24000), op("TopK", [300], results=2))
alone("topk_words", (8, 32000), op("TopK", [50], results=2))
alone("topk_neighbours", (1024, 1024), op("TopK", [20], results=2))
alone("topk_experts", (2048, 8), op("TopK", [2], results=2))
alone("sort", (8, 4000), op("TopK", [4000], results=2))
alone("nms", (1, 1000, 2), idioms.suppress, low=0, high=500)

# Products.
alone("linear", TOKENS, linear(768, 768))
alone("linear_one_token", (1, 1, 2048), linear(2048, 2048))
alone("linear_thin", (100000, 3), linear(3, 8))
alone("linear_to_one", (4096, 256), linear(256, 1))
alone("matrix_vector", (4096, 384), lambda g, x: g.MatMul(x, g.input(384)))
alone("vector_matrix", (768,), linear(768, 1000))
alone("weight_times_input", (1, 201, 1000), lambda g, x: g.MatMul(g.weight(80, 201), x))
alone("similarity", (8, 384), lambda g, x: g.Gemm(x, g.input(4096, 384), transB=1))
alone("batched_matmul", (12, 256, 64), lambda g, x: g.MatMul(x, g.input(12, 64, 256)))
alone("einsum", (1, 100, 64), lambda g, x: g.Einsum(x, g.input(*MAP), equation="bqc,bchw->bqhw"))
alone("bilinear", (256, 64), idioms.bilinear)
alone("colour_matrix", (1, 512, 512, 3), linear(3, 3))
alone("one_query", (12, 1, 64), idioms.scores)
alone("attend_one_query", (1, 12, 1, 64), idioms.attend)
alone("gru", (100, 8, 64), idioms.recurrent("GRU", 3))
alone("rnn", (100, 8, 64), idioms.recurrent("RNN", 1))

# Convolutions.
inside("conv3x3", MAP, conv(64, 64, 3, 3))
inside("conv_dilated", MAP, conv(64, 64, 3, 3, dilations=[6, 6]))
for size in (2, 4, 8):
    inside(f"groups_of_{size}", (1, 128, 56, 56), conv(128, 128, 3, 3, groups=128 // size))
inside("groups_of_24", (1, 96, 56, 56), conv(96, 96, 3, 3, groups=4))
inside("depthwise", MAP, conv(64, 64, 3, 3, groups=64))
inside("depthwise_13", MAP, conv(64, 64, 13, 13, groups=64))
inside("depthwise_21x1", MAP, conv(64, 64, 21, 1, groups=64))
inside("depthwise_doubling", MAP, conv(64, 128, 3, 3, groups=64), 128)
alone("blur_colours", (1, 3, 512, 512), conv(3, 3, 5, 5, groups=3))
alone("filter_plane", (1, 1, 1024, 1024), conv(1, 1, 3, 3))
alone("conv1d_channels", (1, 1, 512), conv(1, 1, 5))
inside("upconv", MAP, upconv(64, 32, 4, 4, stride=2), 32)
inside("upconv_depthwise", MAP, upconv(64, 64, 4, 4, stride=2, groups=64))
inside("upconv_16x16", (1, 21, 32, 32), upconv(21, 21, 16, 16, stride=8), 0)
inside("conv_modulated", MAP, idioms.modulated_conv)
inside("conv_given_filters", MAP, lambda g, x: g.Conv(x, g.input(100, 64, 1, 1)), 100)
inside("correlation", (1, 256, 29, 29), lambda g, x: g.Conv(x, g.input(256, 1, 5, 5), group=256))
inside("conv1d_8_channels", (1, 8, 64000), conv(8, 8, 7, dilations=[3]))
both("conv1d", (1, 128, 4000), conv(128, 128, 7, dilations=[3]))
inside("conv1d_narrow", (1, 32, 32000), conv(32, 32, 3))
inside("conv1d_to_wave", (1, 32, 32000), conv(32, 1, 7), 0)
alone("conv1d_from_wave", (1, 1, 48000), conv(1, 512, 10, strides=[5]))
alone("conv1d_fourier", (1, 1, 48000), conv(1, 402, 400, strides=[160]))
inside("conv1d_positions", (1, 768, 150), conv(768, 768, 128, groups=16))
for taps in (7, 31):
    inside(f"depthwise1d_{taps}", (1, 256, 2000), conv(256, 256, taps, groups=256))
inside("upconv1d", (1, 256, 500), upconv(256, 128, 16, stride=8), 128)
inside("upconv1d_narrow", (1, 64, 16000), upconv(64, 32, 4, stride=2), 32)
alone("upconv1d_fourier", (1, 514, 200), upconv(514, 1, 512, stride=128))
inside("conv3d", (1, 32, 16, 28, 28), conv(32, 32, 3, 3, 3))
inside("depthwise3d", (1, 48, 16, 28, 28), conv(48, 48, 3, 3, 3, groups=48))
inside("upconv3d", (1, 32, 8, 16, 16), upconv(32, 32, 2, 2, 2, stride=2))

# Pools and resizes.
both("max_pool", (1, 64, 112, 112), pool("MaxPool", 3, 3, stride=2))
inside("max_pool_13", (1, 256, 20, 20), pool("MaxPool", 13, 13))
both("average_pool", MAP, pool("AveragePool", 3, 3))
alone("max_pool_plane", (1, 1, 1024, 1024), pool("MaxPool", 3, 3))
alone("average_pool_colours", (1, 3, 512, 512), pool("AveragePool", 2, 2, stride=2))
both("peaks", (1, 80, 128, 128), idioms.peaks, 0)
both("max_pool1d", (1, 64, 8000), pool("MaxPool", 3, stride=2))
alone("average_pool_wave", (1, 1, 64000), pool("AveragePool", 4, stride=2))
alone("max_pool_indices", MAP, op("MaxPool", kernel_shape=[2, 2], strides=[2, 2], results=2))
inside("max_pool3d", (1, 32, 16, 56, 56), pool("MaxPool", 3, 3, 3, stride=2))
both("global_pool", (1, 256, 28, 28), op("GlobalAveragePool"))
for mode in ("nearest", "linear", "cubic"):
    inside(f"resize_{mode}", MAP, resize(mode, 2, 2))
    alone(f"resize_{mode}_colours", (1, 3, 256, 256), resize(mode, 2, 2))
alone("resize_plane", (1, 1, 256, 256), resize("linear", 4, 4))
inside("resize_classes", (1, 21, 64, 64), resize("linear", 8, 8), 0)
inside("resize1d", (1, 64, 4000), resize("linear", 2))
inside("resize3d", (1, 32, 8, 28, 28), resize("linear", 2, 2, 2))
both("grid_sample", MAP, idioms.warp)
alone(
    "grid_sample_colours",
    (1, 3, 256, 256),
    idioms.warp_colours,
)
inside("roi_align", MAP, idioms.align_boxes, 0)

# Moves.
alone("tile", (1, 256, 64), op("Tile", [4, 1, 3]))
alone("transpose_to_planes", (1, 512, 512, 3), op("Transpose", perm=[0, 3, 1, 2]))
alone("transpose_bytes", (1, 640, 640, 3), op("Transpose", perm=[0, 3, 1, 2]), **BYTES)
alone("transpose_boxes", (1, 84, 8400), op("Transpose", perm=[0, 2, 1]))
alone("space_to_depth", (1, 3, 640, 640), op("SpaceToDepth", blocksize=2))
alone("stack_pairs", (1, 256, 384, 1), lambda g, x: g.Concat(x, g.input(1, 256, 384, 1), axis=3))
alone("repeat_heads", (1, 4, 1, 512, 64), op("Expand", [1, 4, 4, 512, 64]))
alone("concat_empty", (1, 12, 256, 64), lambda g, x: g.Concat(g.input(1, 12, 0, 64), x, axis=2))
alone("pad_edge", (1, 3, 250, 250), op("Pad", [0, 0, 0, 0, 0, 0, 6, 6], mode="edge"))
alone("pad_reflect_wave", (1, 1, 160000), op("Pad", [0, 0, 200, 0, 0, 200], mode="reflect"))
alone("scatter_cache", (1, 12, 512, 64), idioms.update_cache)
alone("scatter_slice", (1, 3, 40, 40, 85), idioms.assign_slice)
alone("scatter_edges", (2000, 64), idioms.sum_edges)
alone("gather_points", (200, 200, 32), lambda g, x: g.GatherND(x, indices(g, 10000, 2, below=200)))
alone(
    "gather_last_axis",
    (12, 256, 512),
    idioms.take_scores,
)
alone(
    "embedding_bag",
    (64, 50),
    idioms.mean_embedding,
    **IDS,
)
alone("compress", (8400, 85), lambda g, x: g.Compress(x, g.input(8400, dtype="bool"), axis=0))

# Others.
alone("stft", (1, 48000, 1), op("STFT", 160, np.hanning(400)))
alone("dft", (100, 512, 1), op("DFT", onesided=1))
alone("lower_triangle", (12, 256, 256), op("Trilu", upper=0))
alone("one_hot", (2048,), op("OneHot", 100, [0.0, 1.0]), dtype="int64", low=0, high=100)
inside("pixel_shuffle", MAP, op("DepthToSpace", blocksize=2, mode="CRD"), 16)
