"""Seeded streams of calls whose sizes change, as a service or a text generator makes them."""

import json
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import inputs, models
from benchmarks.inputs import Feed

#: It yields each call's inputs, and is sent that call's outputs.
Calls = Generator[Feed, list[NDArray[Any]], None]

_PROMPT, _TOKENS = 20, 40


@dataclass(frozen=True)
class Stream:
    title: str
    calls: Callable[[np.random.Generator], Calls]
    #: For a quantised model, the name of the one that it was made from.
    unquantized: str = ""


def _sentences(rng: np.random.Generator) -> Calls:
    for length in rng.integers(12, 201, 100):
        ids = rng.integers(1000, 30000, (1, length))
        yield {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }


def _lines(rng: np.random.Generator) -> Calls:
    for seed, width in enumerate(rng.integers(60, 1001, 100).tolist()):
        yield inputs.make("rec", (1, 3, 48, width), seed)


def _pages(rng: np.random.Generator) -> Calls:
    for seed, (height, width) in enumerate((32 * rng.integers(8, 31, (30, 2))).tolist()):
        yield inputs.make("det", (1, 3, height, width), seed)


def _speech(rng: np.random.Generator) -> Calls:
    # The first and last scales are those of Piper's noise. At zero, its answers can be compared.
    scales = np.array([0, 1, 0], np.float32)
    for length in rng.integers(20, 121, 20):
        phonemes = rng.integers(14, 60, (1, length))
        yield {"input": phonemes, "input_lengths": np.array([length]), "scales": scales}


def _generation(rng: np.random.Generator) -> Calls:
    """Every engine is given the same tokens, and its own cache back."""
    config = json.loads(models.path("smollm2").with_name("config.json").read_text())
    layers = range(config["num_hidden_layers"])
    names = [f"past_key_values.{layer}.{part}" for layer in layers for part in ("key", "value")]
    head = config["hidden_size"] // config["num_attention_heads"]
    cache = [np.zeros((1, config["num_key_value_heads"], 0, head), np.float32)] * len(names)
    ids, start = rng.integers(1000, 30000, (1, _PROMPT + _TOKENS)), 0
    for stop in range(_PROMPT, _PROMPT + _TOKENS + 1):
        _, *cache = yield {
            "input_ids": ids[:, start:stop],
            "attention_mask": np.ones((1, stop), np.int64),
            "position_ids": np.arange(start, stop)[None],
            **dict(zip(names, cache, strict=True)),
        }
        start = stop


#: By the name of the model.
STREAMS = {
    "minilm": Stream("MiniLM, 100 sentences of 12 to 200 tokens", _sentences),
    "rec": Stream("rec, 100 lines of 60 to 1,000 pixels", _lines),
    "det": Stream("det, 30 pages of 256 to 960 pixels a side", _pages),
    "piper": Stream("Piper, 20 sentences of 20 to 120 phonemes", _speech),
    "smollm2": Stream("SmolLM2-135M, 40 tokens after a prompt of 20", _generation),
    "smollm2-int8": Stream("SmolLM2-135M in int8, the same", _generation, "smollm2"),
}
