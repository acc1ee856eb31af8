"""ONNX Runtime's own ops, with their optional inputs and attributes, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import nbpasses as nbp
from tests.formats.onnx.models import floats
from tests.memory.plans import kernels_of

BATCH, TOKENS, PAST = 2, 5, 3
HEADS, WIDTH = 4, 16
HIDDEN = HEADS * WIDTH
IN_STANDARD_DOMAIN = ("LayerNormalization", "SimplifiedLayerNormalization", "DequantizeLinear")


class Fed:
    """An input of the model. Its dimensions are declared open, except for the `fixed` axes."""

    def __init__(self, array, *fixed):
        self.array, self.fixed = np.asarray(array), fixed

    def declared(self, name):
        rank, dtype = self.array.ndim, helper.np_dtype_to_tensor_dtype(self.array.dtype)
        fixed = [axis % rank for axis in self.fixed]
        shape = [n if a in fixed else f"{name}_{a}" for a, n in enumerate(self.array.shape)]
        return helper.make_tensor_value_info(name, dtype, shape)


class Case:
    def __init__(self, op, *inputs, outputs="y", tolerance=2e-5, opset=21, **attrs):
        self.tolerance = tolerance
        named = {f"in{index}": x for index, x in enumerate(inputs) if x is not None}
        self.feeds = {name: x.array for name, x in named.items() if isinstance(x, Fed)}
        names = ["" if x is None else f"in{index}" for index, x in enumerate(inputs)]
        domain = "" if op in IN_STANDARD_DOMAIN else "com.microsoft"
        graph = helper.make_graph(
            [helper.make_node(op, names, outputs.split(","), domain=domain, **attrs)],
            op,
            [named[name].declared(name) for name in self.feeds],
            [helper.make_empty_tensor_value_info(name) for name in outputs.split(",") if name],
            [numpy_helper.from_array(x, n) for n, x in named.items() if n not in self.feeds],
        )
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def check(self, run):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Each thread would round its own items of an LSTM.
        session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
        expected = session.run(None, self.feeds)
        for actual, wanted in zip(run(self.feeds).values(), expected, strict=True):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            assert np.abs(actual - wanted).max() <= self.tolerance * np.abs(wanted).max()


def tokens(width=HIDDEN, count=TOKENS, seed=0, batch=BATCH):
    return Fed(floats(batch, count, width, seed=seed), -1)


def cache(heads=HEADS, count=PAST, seed=0, batch=BATCH):
    return Fed(floats(batch, heads, count, WIDTH, seed=seed), 1, 3)


def vector(length=HIDDEN, seed=0):
    return floats(length, seed=seed)


def integers(high, *shape, dtype=np.int32, low=0):
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)


def int32(*numbers):
    return Fed(np.array(numbers, np.int32))


def angles(half=WIDTH // 2):
    return np.cos(floats(20, half)), np.sin(floats(20, half))


def attention(*optional, widths=3 * HIDDEN, **attrs):
    weights = floats(HIDDEN, widths) / 8, vector(widths)
    return Case("Attention", tokens(), *weights, *optional, num_heads=HEADS, **attrs)


def multi_head(*optional, queries=TOKENS, keys=TOKENS, **attrs):
    sources = tokens(count=queries), tokens(count=keys, seed=1), tokens(count=keys, seed=2)
    return Case("MultiHeadAttention", *sources, *optional, num_heads=HEADS, **attrs)


def grouped(*optional, new=1, past=PAST, batch=BATCH, packed=False, lengths=None, **attrs):
    sizes = {"count": new, "batch": batch}
    sources = tokens(**sizes), *(tokens(2 * WIDTH, seed=seed, **sizes) for seed in (1, 2))
    sources = (tokens(HIDDEN + 4 * WIDTH, **sizes), None, None) if packed else sources
    caches = [None if past is None else cache(2, past, seed, batch) for seed in (1, 2)]
    lengths = lengths or [(past or 0) + new] * batch
    counts = int32(*np.subtract(lengths, 1)), Fed(np.int32(max(lengths)))
    attrs |= {"num_heads": HEADS, "kv_num_heads": 2, "outputs": "y,k,v"}
    return Case("GroupQueryAttention", *sources, *caches, *counts, *optional, **attrs)


def embed(*optional, segments=True, **attrs):
    kinds = (Fed(integers(2, BATCH, TOKENS)), floats(2, HIDDEN)) if segments else (None, None)
    tables = floats(30, HIDDEN), floats(9, HIDDEN), kinds[1]
    inputs = Fed(integers(30, BATCH, TOKENS)), kinds[0], *tables, vector(), vector(seed=1)
    return Case("EmbedLayerNormalization", *inputs, *optional, **attrs)


def convolution(*optional, **attrs):
    return Case("FusedConv", Fed(floats(2, 4, 7, 6), 1), floats(6, 4, 3, 3), *optional, **attrs)


def lstm(*optional, directions=1, scales=(), dtype=np.int8, **attrs):
    low, middle = (-60, 0) if dtype == np.int8 else (0, 60)
    weights = [integers(low + 120, directions, n, 32, dtype=dtype, low=low) for n in (12, 8)]
    scale = (1 + np.abs(floats(directions, *scales))) / 400
    parameters = [scale, np.full(scale.shape, middle, dtype)] * 2
    optional = [*optional, *[None] * (5 - len(optional))]
    x = Fed(floats(TOKENS, BATCH, 12), -1)
    attrs |= {"hidden_size": 8, "outputs": "y,h,c"}
    return Case("DynamicQuantizeLSTM", x, *weights, *optional, *parameters, **attrs)


def in_blocks(*optional, bits=4, depth=HIDDEN, block=32, dtype=np.float32, **attrs):
    blocks = -(-depth // block)
    codes = integers(256, 24, blocks, block * bits // 8, dtype=np.uint8)
    x, scales = Fed(floats(BATCH, TOKENS, depth).astype(dtype), -1), floats(24 * blocks)
    attrs |= {"K": depth, "N": 24, "bits": bits, "block_size": block}
    return Case("MatMulNBits", x, codes, scales.astype(dtype), *optional, **attrs)


def rows_in_blocks(codes, scale_shape, *zero, **attrs):
    indices = Fed(integers(6, BATCH, TOKENS, low=-6))
    inputs = codes, indices, floats(*scale_shape), *zero
    return Case("GatherBlockQuantized", *inputs, block_size=16, **attrs)


def dequantized(codes, scale_shape, zero=False, **attrs):
    zeros = [np.resize(codes[::-1], scale_shape)] * zero
    return Case("DequantizeLinear", codes, np.asarray(floats(*scale_shape)), *zeros, **attrs)


def octets(*shape):
    return integers(256, *shape, dtype=np.uint8)


SIGNED = integers(8, 7, 41, low=-8, dtype=ml_dtypes.int4)
UNSIGNED = integers(16, 7, 41, dtype=ml_dtypes.uint4)
PADDED = Fed(np.array([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]], np.int32))
SCORES = Fed(floats(1, HEADS, TOKENS, TOKENS), 1)
PLACES = Fed(integers(20, BATCH, TOKENS, dtype=np.int64))
STACKED = Fed(floats(2, BATCH, HEADS, PAST, WIDTH), 0, 2, 4)
HALVES = Fed(floats(BATCH, TOKENS, HIDDEN).astype(np.float16) * 300, -1)

CASES = {
    "Gelu": Case("Gelu", tokens()),
    "BiasGelu": Case("BiasGelu", tokens(), vector()),
    "FastGelu": Case("FastGelu", tokens()),
    "FastGelu with a bias": Case("FastGelu", tokens(), vector()),
    "QuickGelu": Case("QuickGelu", tokens()),
    "QuickGelu as SiLU": Case("QuickGelu", tokens(), alpha=1.0),
    "FusedMatMul": Case("FusedMatMul", tokens(), tokens(seed=1), transB=1, alpha=0.3),
    "FusedMatMul of columns": Case("FusedMatMul", tokens(), floats(TOKENS, 3), transA=1),
    "FusedMatMul of batches": Case(
        "FusedMatMul", cache(), cache(seed=1), transBatchA=1, transBatchB=1, transB=1
    ),
    "FusedGemm": Case(
        "FusedGemm",
        *(Fed(floats(3, 8)), floats(5, 8), vector(5)),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.2,
    ),
    "FusedConv": convolution(activation="Relu", strides=[2, 1], pads=[1, 0, 1, 2]),
    "FusedConv with a sum": convolution(vector(6), Fed(floats(2, 6, 5, 4)), activation="Tanh"),
    "FusedConv clipped": convolution(vector(6), activation="Clip", activation_params=[-1.0, 2.0]),
    "FusedConv hard": convolution(activation="HardSigmoid", activation_params=[0.3, 0.4]),
    "FusedConv leaky": convolution(activation="LeakyRelu", activation_params=[0.3]),
    "Simplified": Case("SimplifiedLayerNormalization", tokens(), vector(), epsilon=0.5),
    "Simplified over two axes": Case(
        "SimplifiedLayerNormalization", tokens(), floats(TOKENS, HIDDEN), axis=1
    ),
    "Simplified in float16": Case(
        "SimplifiedLayerNormalization", HALVES, vector().astype(np.float16), tolerance=2e-3
    ),
    "LayerNormalization early": Case("LayerNormalization", tokens(), vector(), opset=11),
    "Skip": Case("SkipLayerNormalization", tokens(), tokens(seed=1), vector()),
    "Skip with everything": Case(
        "SkipLayerNormalization",
        *(tokens(), floats(TOKENS, HIDDEN), vector(), vector(seed=1), vector(seed=2)),
        epsilon=0.5,
        outputs="y,,,sum",
    ),
    "SkipSimplified": Case(
        "SkipSimplifiedLayerNormalization",
        *(tokens(), tokens(seed=1), vector(), vector(seed=1)),
        outputs="y,,,sum",
    ),
    "Embed": embed(PADDED, outputs="y,lengths,sum", epsilon=0.5),
    "Embed with no mask or segments": embed(segments=False, outputs="y,lengths"),
    "Embed at positions": embed(None, Fed(integers(9, 1, TOKENS)), outputs="y,lengths"),
    "Attention": attention(),
    "Attention masked": attention(PADDED, scale=0.1, mask_filter_value=-2.0),
    "Attention masked by query": attention(Fed(integers(2, BATCH, TOKENS, TOKENS)), tolerance=2e-3),
    "Attention to ends": attention(int32(3, 5), None, SCORES),
    "Attention to spans": attention(int32(3, 5, 1, 2)),
    "Attention causal": attention(int32(3, 5), unidirectional=1),
    "Attention with a past": attention(None, STACKED, unidirectional=1, outputs="y,present"),
    "Attention of other widths": attention(widths=160, qkv_hidden_sizes=[64, 64, 32]),
    "QAttention": Case(
        "QAttention",
        Fed(integers(255, BATCH, TOKENS, HIDDEN, dtype=np.uint8), -1),
        *(integers(60, HIDDEN, 3 * HIDDEN, dtype=np.int8, low=-60), vector(3 * HIDDEN)),
        *(np.array(0.01, np.float32), np.abs(vector(3 * HIDDEN)) / 300, PADDED),
        np.array(120, np.uint8),
        num_heads=HEADS,
    ),
    "MultiHead": multi_head(vector(3 * HIDDEN), PADDED, SCORES, scale=0.1),
    "MultiHead across": multi_head(None, int32(7, 2), keys=7),
    "MultiHead causal across": multi_head(keys=7, unidirectional=1),
    "MultiHead causal with one query": multi_head(queries=1, keys=7, unidirectional=1),
    "MultiHead with a past": multi_head(
        *(None, Fed(integers(2, BATCH, PAST + TOKENS) | np.eye(1, 8, dtype=np.int32)), None),
        *(cache(), cache(seed=1)),
        unidirectional=1,
        outputs="y,k,v",
    ),
    "MultiHead on heads": Case(
        "MultiHeadAttention", tokens(), cache(), cache(seed=1), vector(192), num_heads=HEADS
    ),
    "GroupQuery": grouped(scale=0.1),
    "GroupQuery prompt": grouped(new=TOKENS, past=None),
    "GroupQuery prompt, empty cache": grouped(*angles(), new=TOKENS, past=0, do_rotary=1),
    "GroupQuery second prompt": grouped(*angles(), new=TOKENS, batch=1, do_rotary=1),
    "GroupQuery packed": grouped(*angles(), packed=True, do_rotary=1, rotary_interleaved=1),
    "GroupQuery at positions": grouped(*angles(), Fed([[7], [2]]), do_rotary=1),
    "GroupQuery prompt at positions": grouped(*angles(), PLACES, new=TOKENS, past=0, do_rotary=1),
    "GroupQuery biased": grouped(None, None, None, SCORES, new=TOKENS, past=0),
    "GroupQuery in a window": grouped(new=TOKENS, batch=1, local_window_size=3),
    "Rotary": Case("RotaryEmbedding", tokens(), PLACES, *angles()),
    "Rotary from an offset": Case("RotaryEmbedding", tokens(), Fed([4]), *angles(), interleaved=1),
    "Rotary on heads": Case("RotaryEmbedding", cache(count=TOKENS), PLACES, *angles()),
    "Rotary in part": Case(
        "RotaryEmbedding", tokens(), PLACES, *angles(3), num_heads=HEADS, rotary_embedding_dim=6
    ),
    "NBits": in_blocks(),
    "NBits with everything": in_blocks(octets(24, 2), None, vector(24), depth=40, block=16),
    "NBits of 8": in_blocks(octets(24, 2), bits=8),
    "NBits of 2": in_blocks(bits=2),
    "NBits of 2 with zeros": in_blocks(octets(24, 1), bits=2),
    "NBits with fractional zeros": in_blocks(floats(24, 2) + 8),
    "NBits in float16": in_blocks(dtype=np.float16, tolerance=2e-3),
    "NBits on bytes": in_blocks(accuracy_level=4, tolerance=0.01),
    "Gather of int4": rows_in_blocks(SIGNED, (7, 3)),
    "Gather of uint4": rows_in_blocks(UNSIGNED, (7, 3)),
    "Gather of uint4 with zeros": rows_in_blocks(UNSIGNED, (7, 3), UNSIGNED[:, :3]),
    "Gather across": rows_in_blocks(SIGNED.T, (3, 7), gather_axis=1, quantize_axis=0),
    "Gather of pairs": rows_in_blocks(octets(7, 24), (7, 3)),
    "Gather of pairs with zeros": rows_in_blocks(octets(7, 24), (7, 3), octets(7, 2)),
    "Gather of bytes": rows_in_blocks(octets(7, 48), (7, 3), bits=8),
    "Dequantize int4": dequantized(SIGNED, ()),
    "Dequantize uint4 by row": dequantized(UNSIGNED, (7,), zero=True, axis=0),
    "Dequantize int4 in blocks": dequantized(SIGNED, (7, 3), zero=True, block_size=16),
    "Dequantize bytes in blocks": dequantized(octets(7, 41), (2, 41), True, axis=0, block_size=4),
    "LSTM": lstm(dtype=np.uint8),
    "LSTM both ways": lstm(
        *(floats(2, 64), None, Fed(floats(2, BATCH, 8) / 3)),
        directions=2,
        direction="bidirectional",
    ),
    "LSTM with everything": lstm(
        *(floats(2, 64), int32(5, 3), Fed(floats(2, BATCH, 8) / 3), Fed(floats(2, BATCH, 8))),
        floats(2, 24),
        directions=2,
        scales=(32,),
        direction="bidirectional",
        tolerance=0.01,  # Items of unequal length share their scales with other steps there.
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_translation_agrees(name):
    graph = nbp.load(CASES[name].model)
    CASES[name].check(lambda feeds: nbp.interpret(graph, feeds))


@pytest.mark.parametrize("name", ["LSTM both ways", "LSTM with everything"])
def test_a_saved_lstm_still_rounds_its_hidden_state(name, tmp_path):
    graph, feeds = nbp.load(CASES[name].model), CASES[name].feeds
    nbp.save(graph, tmp_path / "saved.onnx")
    saved = onnxruntime.InferenceSession(tmp_path / "saved.onnx").run(None, feeds)
    again = nbp.interpret(nbp.load(tmp_path / "saved.onnx"), feeds).values()
    for wanted, *results in zip(nbp.interpret(graph, feeds).values(), saved, again, strict=True):
        np.testing.assert_allclose(results, [wanted] * 2, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["Attention to spans", "GroupQuery second prompt", "LSTM", "LSTM both ways"]
)
def test_a_translation_runs_on_kernels(name):
    case = CASES[name]
    shapes = {name: array.shape for name, array in case.feeds.items()}
    model = nbp.compile(nbp.load(case.model, shapes=shapes), threads=2)
    assert "reference" not in kernels_of(model.plan)
    case.check(model.run)


REFUSED = {
    "reordered": in_blocks(None, integers(2, HIDDEN)),
    "softcap": grouped(softcap=30.0),
    "smooth_softmax": grouped(smooth_softmax=1),
    "input 11": grouped(None, None, None, None, vector(HEADS)),
    "do_rotary": attention(do_rotary=1),
    "four axes": attention(Fed(np.ones((BATCH, 1, 8, 8), np.int32))),
    "packed": Case("MultiHeadAttention", Fed(floats(2, 5, 4, 3, 16)), num_heads=HEADS),
    "2 outputs": Case("SkipLayerNormalization", tokens(), tokens(), vector(), outputs="y,mean"),
    "activation Selu": convolution(activation="Selu"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_is_not_translated_is_refused_by_name(reason):
    with pytest.raises(nbp.UnsupportedError, match=reason):
        nbp.interpret(nbp.load(REFUSED[reason].model), REFUSED[reason].feeds)


@pytest.mark.parametrize("lengths", [(4, 2), (3, 3)], ids=["padding", "spare room"])
def test_a_cache_that_does_not_simply_grow_is_refused(lengths):
    case = grouped(lengths=lengths)
    with pytest.raises(nbp.InputError, match="no_padding_and_no_spare_room"):
        nbp.compile(nbp.load(case.model), threads=1).run(case.feeds)
