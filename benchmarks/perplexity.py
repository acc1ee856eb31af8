"""SmolLM2-135M's perplexity in each format: `python -m benchmarks.perplexity`.

The text is the prose of Python's language reference. `--llama PYTHON GGUF` adds llama.cpp, with the
Python and a file of `benchmarks.generation`. That Python runs this module on tokens from its stdin.
"""

import argparse
import itertools
import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

PASSAGES, TOKENS = 8, 256


def _surprise(logits: NDArray[np.float32], following: list[int]) -> float:
    shifted = (logits - logits.max(1, keepdims=True)).astype(np.float64)
    chosen = shifted[np.arange(len(following)), following]
    return float(np.mean(np.log(np.exp(shifted).sum(1)) - chosen))


def _llama(path: Path, passages: list[list[int]]) -> float:
    from benchmarks.llama_peer import Decoder

    decoder, surprises = Decoder(path, 1, TOKENS, flash_attention=False), []
    for ids in passages:
        decoder.reset()
        logits = np.stack([decoder.feed([token]).copy() for token in ids[:-1]])
        surprises.append(_surprise(logits, ids[1:]))
    return math.exp(np.mean(surprises))


def _ours(weights: str, cache: str | None, passages: list[list[int]]) -> float:
    import nbpasses as nbp
    from benchmarks import models

    graph = nbp.load(models.path("smollm2"))
    graph = graph if weights == "float32" else nbp.quantize(graph, weights=weights).graph
    model, surprises = nbp.compile(graph, threads=1, carry="auto", cache=cache), []
    for ids in passages:
        feeds = {
            "input_ids": np.array([ids[:-1]]),
            "attention_mask": np.ones((1, TOKENS - 1), np.int64),
            "position_ids": np.arange(TOKENS - 1)[None],
        }
        surprises.append(_surprise(model.run(feeds, state=model.new_state())["logits"][0], ids[1:]))
    return math.exp(np.mean(surprises))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", nargs="?", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--llama", nargs=2, type=Path, metavar=("PYTHON", "GGUF"))
    parser.add_argument("--weights", nargs="*", default=["float32", "int8", "int6", "int4"])
    parser.add_argument("--caches", nargs="*", default=["float32", "float16", "int8"])
    options = parser.parse_args()
    if options.gguf:
        print(_llama(options.gguf, json.load(sys.stdin)))
        return
    from tokenizers import Tokenizer

    from benchmarks import lifelike, models
    from benchmarks.planning import row, table

    tokenizer = Tokenizer.from_file(str(models.path("smollm2").with_name("tokenizer.json")))
    ids = tokenizer.encode(" ".join(lifelike.prose())).ids
    passages = [ids[start : start + TOKENS] for start in range(0, PASSAGES * TOKENS, TOKENS)]
    table("engine", "weights", "cache", "perplexity")
    for weights, cache in itertools.product(options.weights, options.caches):
        perplexity = _ours(weights, None if cache == "float32" else cache, passages)
        row("nbpasses", weights, cache, f"{perplexity:.2f}")
    if options.llama:
        python, gguf = options.llama
        command = [python, "-m", "benchmarks.perplexity", gguf]
        done = subprocess.run(
            command, input=json.dumps(passages), capture_output=True, text=True, check=True
        )
        row("llama.cpp", gguf.stem, "float16", f"{float(done.stdout):.2f}")


if __name__ == "__main__":
    main()
