"""Small networks that use many ops. `python -m tests.peers.paddle_cases FOLDER` exports them with
the Paddle at hand: 2.6 writes ProgramDesc, and 3 writes PIR.

Each takes `x`, [batch, 4, height, width], and `i`, [batch, 5] with integers from 0 to 3.
"""

import sys
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F  # noqa: N812
from paddle import inference, nn

P = paddle


def nhwc(x):
    return x.transpose([0, 2, 3, 1])


def tokens(x):
    return x.flatten(2).transpose([0, 2, 1])


def on(layer, prepare=lambda x: x):
    """A case that applies a layer, whose parameters are all made to matter."""
    rng = np.random.default_rng(0)
    for name, parameter in layer.named_parameters():
        low = 0.5 if "variance" in name else -0.7
        parameter.set_value(rng.uniform(low, 1, parameter.shape).astype("float32"))
    return layer, prepare


def set_row(x, i):
    y = x * 2
    y[:, 1] = x[:, 2]
    y[:, 2:, ::2] = 3.0
    return y


def branches(x, i):
    if x.mean() > 0:
        y, z = F.relu(x) + 1, x
    else:
        y, z = x * 3, P.tanh(x)
    return y - z


def one_sided(x, i):
    y = x + 1
    if x.mean() > 0:
        y = y * x
    return y


def counted_loop(x, i):
    step, a, b = P.zeros([1], "int64"), x, x * 0.5
    while step < i[0, 0] + i[0, 1]:
        a, b = b, P.tanh(a + b)
        step += 1
    return a, b


def nested_control(x, i):
    step, total = P.zeros([1], "int64"), x * 0.5
    while step < i[0, 2] + 1:
        scaled = total * 0.5
        if scaled.mean() > 0.1:  # noqa: SIM108
            total = scaled - x * x
        else:
            total = scaled + x.abs()
        step += 1
    return total


def filling_loop(x, i):
    y = P.zeros_like(x)
    for step in range(i[0, 2] + 1):
        y[:, step] = x[:, 3 - step] * 2
    return y


def appending_loop(x, i):
    parts = []
    for step in range(i[0, 2] + 2):
        parts.append(x * step.cast("float32"))
    return P.concat(parts)


def breaking_loop(x, i):
    y = x * 2
    for _ in range(i[0, 2] + 3):
        y = y * 0.5 + 1
        if y.mean() > 1.5:
            break
    return y


UNARY = "abs exp tanh sin cos floor ceil erf square sign atan sinh expm1"
ACTIVATIONS = "relu relu6 sigmoid silu swish hardswish hardsigmoid gelu elu selu celu mish softplus"
ACTIVATIONS += " softsign hardtanh leaky_relu softmax log_softmax"
BINARY = "add subtract multiply divide maximum minimum remainder equal less_than greater_equal"


def arithmetic():
    return {
        **{n: lambda x, i, n=n: getattr(P, n)(x * 2) for n in UNARY.split()},
        **{n: lambda x, i, n=n: getattr(F, n)(x * 4) for n in ACTIVATIONS.split()},
        **{n: lambda x, i, n=n: getattr(P, n)(x[:, :1] + 3, x + 3.1) for n in BINARY.split()},
        **{n: lambda x, i, n=n: getattr(P, n)(x * x + 1) for n in ("log", "log2", "sqrt", "rsqrt")},
        "tanh gelu": lambda x, i: F.gelu(x, approximate=True),
        "slopes": lambda x, i: (F.leaky_relu(x, 0.3), F.elu(x, 0.4), F.softplus(x, 2)),
        "scale": lambda x, i: P.scale(x, 2.0, 3.0, bias_after_scale=False),
        "computed scale": lambda x, i: P.scale(x, x.mean().reshape([1]), 1.0),
        "integers": lambda x, i: (i * 3 - 1, (i + 4) // 2, (i - 2) % 3, P.clip(i, 1)),
        "powers": lambda x, i: (x**2, x**3, P.pow(x.abs() + 1, x)),
        "clip": lambda x, i: (P.clip(x, -0.5, 0.2), P.clip(x, min=x.mean())),
        "where": lambda x, i: P.where(P.logical_and(x > 0, x[:, :1] < 1), x, x[:, 1:2]),
        "add_n": lambda x, i: P.add_n([x, x * x, x]),
        "prelu": on(nn.PReLU(4)),
        "prelu of one": on(nn.PReLU()),
        "matmul": lambda x, i: (P.matmul(x, x, True, False), P.bmm(x[:, 0], nhwc(x)[:, 0])),
        "einsum": lambda x, i: P.einsum("bchw,bdhw->bcd", x, x),
        "sums": lambda x, i: (x.sum([1, 3]), x.mean(-1, True), x.max(), x.min(0), x.prod(1)),
        "counts": lambda x, i: ((x > 0).sum(1), (x > 1).any(1), (x > -1).all(-1)),
        "norms": lambda x, i: (F.normalize(x), P.logsumexp(x, 1), P.linalg.norm(x, 1, 2)),
        "searches": lambda x, i: (x.argmax(1), x.argmin(), x.argmax(2, True, "int32")),
        "sorts": lambda x, i: (*P.topk(x, 2, 1), *P.topk(x, 3, largest=False), P.argsort(x)),
        "cumsum": lambda x, i: (P.cumsum(x, 2), P.cumsum(i)),
    }


def layout():
    return {
        "reshape": lambda x, i: (x.reshape([0, 2, -1]), x.reshape([-1, P.shape(x)[3], 2])),
        "flatten": lambda x, i: (x.flatten(), x.flatten(1, 2)),
        "squeeze": lambda x, i: x[0].unsqueeze([1, 0, -1]).squeeze([0, 2]),
        "split": lambda x, i: (*P.split(x, [1, -1, 2], 1), *P.chunk(x, 2, 1), *P.unbind(x, 1)),
        "stack": lambda x, i: (P.stack([x, x * 2], -1), P.concat(P.unstack(x, 1), -1)),
        "slices": lambda x, i: (x[:, 1, -3:], x[:, -1], x[..., 1::2], x[:, None, :, :-1]),
        "backwards": lambda x, i: (x[:, ::-1], x[:, :, 4:1:-2], P.flip(x, [1, 3])),
        "computed index": lambda x, i: (x[:, i[0, 0]], x[:, :, : i[0, 1] + 1]),
        "set_value": set_row,
        "expand": lambda x, i: (x[:, :1].expand([2, -1, 3, -1, -1]), x[:, :1].expand_as(x)),
        "tile": lambda x, i: (P.tile(x, [2, 1]), P.tile(i, [2, 1, 3])),
        "roll": lambda x, i: P.roll(x, [1, -2], [1, 3]),
        **{
            f"{mode} pad": lambda x, i, mode=mode: F.pad(x, [1, 2, 0, 3], mode, 0.5)
            for mode in ("constant", "reflect", "replicate", "circular")
        },
        "full pad": lambda x, i: F.pad(x, [0, 1, 2, 0, 1, 1, 0, 3], value=2.0),
        "gather": lambda x, i: (P.gather(x, i[0], 1), P.index_select(x, i[0], 2)),
        "gather_nd": lambda x, i: P.gather_nd(x[0], i[:, :2]),
        "take": lambda x, i: P.index_sample(x[:, 0, 0], i),
        "one_hot": lambda x, i: F.one_hot(i, 6),
        "embedding": (on(nn.Embedding(4, 3, padding_idx=2))[0], None),
        "fills": lambda x, i: (P.full_like(x, 2.5) + x, P.ones(P.shape(x)[2:]) * x),
        "constants": lambda x, i: i + P.to_tensor([1, 2, 3, 4, 2**40]),
        "ranges": lambda x, i: (P.arange(P.shape(x)[2]), P.linspace(-1, 1, 5) * i.cast("float32")),
        "meshgrid": lambda x, i: P.meshgrid(x[0, 0, 0], x[0, 0, :, 0]),
        "triangles": lambda x, i: (P.tril(x, 1), P.triu(x, -1)),
        "shuffles": lambda x, i: (F.pixel_shuffle(x, 2), F.channel_shuffle(x, 2)),
    }


def resizes():
    cases = {}
    for mode, options in {
        "nearest": [{}],
        "bilinear": [{}, {"align_corners": True}, {"align_mode": 1}],
        "bicubic": [{}, {"align_corners": True}],
    }.items():
        for option in options:
            cases[f"{mode} {option}"] = (
                lambda x, i, o={"mode": mode, **option}: (
                    F.interpolate(x, scale_factor=2, **o),
                    F.interpolate(x, scale_factor=[1.5, 0.7], **o),
                    F.interpolate(x, size=[46, 23], **o),  # 14 / 46 * 23 is under 7 in float32.
                    F.interpolate(x, size=[1 + (o["mode"] == "bicubic"), 5], **o),
                    F.interpolate(x[:, :, ::2, ::3], size=P.shape(x)[2:], **o),
                )
            )
    return cases


def spatial():
    return {
        "conv": on(nn.Conv2D(4, 6, [3, 2], [2, 1], [1, 0, 2, 3], [1, 2], groups=2)),
        "same conv": on(nn.Conv2D(4, 4, 4, 2, "same", groups=4)),
        "nhwc conv": on(nn.Conv2D(4, 3, 3, padding=1, data_format="NHWC"), nhwc),
        "1-D conv": on(nn.Conv1D(4, 3, 3, 2, 1), lambda x: x.flatten(2)),
        "deconv": on(nn.Conv2DTranspose(4, 6, 3, 2, 1, output_padding=1, groups=2)),
        "depthwise deconv": on(nn.Conv2DTranspose(4, 4, 4, 2, 1, groups=4)),
        "max pool": lambda x, i: (F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool2d(x, 2)),
        "average": lambda x, i: (F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, "SAME")),
        "padded average": lambda x, i: F.avg_pool2d(x, 3, 2, 1, exclusive=False),
        "padded ceil average": lambda x, i: F.avg_pool2d(x, 3, 2, ceil_mode=True, exclusive=False),
        "ceil average": lambda x, i: F.avg_pool2d(x, 2, 2, ceil_mode=True),
        "adaptive": lambda x, i: (F.adaptive_avg_pool2d(x, [3, 2]), F.adaptive_max_pool2d(x, 2)),
        "1-D pool": lambda x, i: F.max_pool1d(x.flatten(2), 3, 2),
        "grid_sample": lambda x, i: F.grid_sample(x, nhwc(x)[..., :2], align_corners=False),
        **resizes(),
    }


def layers():
    return {
        "batch norm": on(nn.BatchNorm2D(4)),
        "nhwc batch norm": on(nn.BatchNorm2D(4, data_format="NHWC"), nhwc),
        "layer norm": on(nn.LayerNorm(4), tokens),
        "wide layer norm": on(nn.LayerNorm([3, 4]), lambda x: x[:, :3, 0, :4].reshape([-1, 3, 4])),
        "group norm": on(nn.GroupNorm(2, 4)),
        "instance norm": on(nn.InstanceNorm2D(4)),
        "dropout": on(nn.Dropout(0.25, mode="downscale_in_infer")),
        "encoder": on(nn.TransformerEncoderLayer(4, 2, 8, activation="gelu"), tokens),
        "lstm": on(nn.LSTM(4, 3, 2, direction="bidirect"), tokens),
        "gru": on(nn.GRU(4, 3), tokens),
        "simple rnn": on(nn.SimpleRNN(4, 3, direction="bidirect"), tokens),
        "lstm cell": on(nn.LSTMCell(4, 3), lambda x: x.mean([2, 3])),
    }


def control():
    cases = (branches, one_sided, counted_loop, nested_control, filling_loop, breaking_loop)
    return {case.__name__: case for case in cases}


def opaque():
    return {"appending_loop": appending_loop, "threshold": lambda x, i: F.thresholded_relu(x, 0.2)}


GROUPS = (arithmetic, layout, spatial, layers, control, opaque)


class Network(nn.Layer):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases
        self.held = nn.LayerList([case[0] for case in cases.values() if isinstance(case, tuple)])
        self.linear = nn.Linear(5, 1)
        self.owners = []

    def forward(self, x, i):
        return self.run_all(x, i)

    @paddle.jit.not_to_static
    def run_all(self, x, i):
        # Paddle refuses an unused input, and a model with no weights.
        results = [("inputs", x + self.linear(i.cast("float32")).mean())]
        for name, case in self.cases.items():
            if isinstance(case, tuple):
                result = case[0](case[1](x) if case[1] else i)
            elif case.__name__ == "<lambda>":
                result = case(x, i)
            else:  # It has Python control flow, which Paddle must convert.
                result = paddle.jit.dy2static.Call(case)(x, i)
            distinct = {id(each): each for each in paddle.utils.flatten(result)}
            results += [(name, each) for each in distinct.values()]
        self.owners[:] = [name for name, _ in results]
        return [each for _, each in results]


def feeds():
    for seed, shape in enumerate([(2, 4, 7, 9), (1, 4, 14, 8)]):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal(shape, np.float32) + 0.3 * (-1) ** seed
        yield {"x": x, "i": rng.integers(0, 4, (shape[0], 5))}


def answers(model):
    """From the Paddle that wrote the model: Paddle 3 runs some of Paddle 2's slices wrongly."""
    config = inference.Config(str(model), str(model.with_suffix(".pdiparams")))
    config.switch_ir_optim(False)
    config.disable_mkldnn()
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    for feed in feeds():
        for name, array in feed.items():
            predictor.get_input_handle(name).copy_from_cpu(array)
        predictor.run()
        handles = map(predictor.get_output_handle, predictor.get_output_names())
        yield feed, [handle.copy_to_cpu() for handle in handles]


def export(cases, prefix):
    """Beside the model go its inputs and outputs, and the case that each output belongs to."""
    network = Network(cases)
    network.eval()
    spec = paddle.static.InputSpec
    specs = [spec([None, 4, None, None], "float32", "x"), spec([None, 5], "int64", "i")]
    paddle.jit.save(network, str(prefix), input_spec=specs)
    model = prefix.with_suffix(".pdmodel" if paddle.__version__ < "3" else ".json")
    for index, (feed, outputs) in enumerate(answers(model)):
        np.savez(f"{prefix}-{index}.npz", *outputs, owners=network.owners, **feed)


if __name__ == "__main__":
    for group in GROUPS:
        export(group(), Path(sys.argv[1], group.__name__))
