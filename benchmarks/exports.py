"""Check real models' exports against their runtimes: `python -m benchmarks.exports [NAME ...]`."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import nbpasses as nbp
from benchmarks import accuracy, engines, inputs, models, state

#: The limits of each model's inputs, and some sizes within them.
OPEN_SIZES: dict[str, list[inputs.Shape]] = {
    "det": [(1, 3, 2560, 1920), (1, 3, 320, 416), (1, 3, 96, 640)],
    "rec": [(6, 3, 48, 2000), (1, 3, 48, 320), (3, 3, 48, 517)],
    "cls": [(6, 3, 48, 192), (6, 3, 48, 192), (1, 3, 48, 100)],
    "minilm": [(8, 512), (1, 16), (3, 77)],
    **{
        name: [(batch, *inputs.usual_shape(name)[1:]) for batch in (4, 1, 3)]
        for name in (*models.VISION, "vit")
    },
}
DECODERS = {
    "smollm2": {"past_sequence_length": 2048},
    "whisper-tiny": {
        "past_decoder_sequence_length": 440,
        "decoder_sequence_length": 8,
        "encoder_sequence_length": 1500,
    },
}


def _exported(root: Path, name: str, graph: nbp.Graph, **options: Any) -> Any:
    nbp.compile(graph, threads=1, **options).export(root / name)
    return import_module(name)


def _feed_forward(root: Path, name: str) -> Iterator[float]:
    limit, *shapes = OPEN_SIZES[name]
    graph, oracle = nbp.load(models.path(name)), engines.oracle(models.path(name))
    net = _exported(root, name, graph, up_to={value.name: limit for value in graph.inputs})
    for feed in map(partial(inputs.make, name), shapes):
        yield accuracy.error(list(net.run(feed).values()), oracle(feed))


def _decoder(root: Path, name: str) -> Iterator[float]:
    path, others = models.path(name), state.encoded(name)
    if others:
        file = path.with_name("encoder_model.onnx")
        feed = {
            "input_features": np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype("f")
        }
        encoder = _exported(root, "encoder", nbp.load(file, shapes=inputs.shapes(feed)))
        yield accuracy.error(list(encoder.run(feed).values()), engines.oracle(file)(feed))
    net = _exported(root, name, nbp.load(path), carry="auto", up_to=DECODERS[name])
    stream = net.new_state()

    def step(feeds: inputs.Feed) -> Any:
        return net.run({key: feeds[key] for key in net.INPUTS}, state=stream)["logits"][0, -1]

    steps = step, state.by_hand(engines.onnxruntime_session(path))
    ours, exact = (state.generate(each, state.PROMPTS[name], others)[1] for each in steps)
    yield accuracy.error([ours], [exact])


def _silero(root: Path, name: str) -> Iterator[float]:
    path, carried = models.path(name), np.zeros((2, 1, 128), np.float32)
    graph = nbp.load(path, shapes={"input": (1, 576), "state": carried.shape})
    net, oracle = _exported(root, name, graph, carry="auto"), engines.oracle(path)
    stream, pairs = net.new_state(), []
    rising_buzz = np.linspace(14, 24, 32 * 576) ** 2 % 1 * 0.4 - 0.2
    for chunk in rising_buzz.astype(np.float32).reshape(-1, 1, 576):
        feeds = {"input": chunk, "sr": np.array(16000)}
        wanted, carried = oracle(feeds | {"state": carried})
        pairs.append((net.run(feeds, state=stream)["output"].item(), wanted.item()))
    ours, exact = np.array(pairs).T
    yield accuracy.error([ours], [exact])


CHECKS = {
    **dict.fromkeys(OPEN_SIZES, _feed_forward),
    **dict.fromkeys(DECODERS, _decoder),
    "silero-vad": _silero,
}


def largest_error(name: str) -> float:
    with tempfile.TemporaryDirectory() as root:
        sys.path.insert(0, root)
        return max(CHECKS[name](Path(root), name))


if __name__ == "__main__":
    errors = []
    for chosen in sys.argv[1:] or CHECKS:
        errors.append(largest_error(chosen))
        print(f"{chosen}: error {errors[-1]:.0e}", flush=True)
    sys.exit(not max(errors) < accuracy.LIMIT)
