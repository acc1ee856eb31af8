"""ENGINE MODEL CACHE THREADS CLOCK: one decoder in its own process, which speaks lines of JSON.

It is sent a list of tokens to feed, or null to empty its cache. It answers the tokens with the
seconds that they took, the bytes that it has added to Python with NumPy, and the first logits.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from benchmarks.worker import peak_resident_bytes

#: The most tokens that a cache will hold.
CAPACITY = 2112
_COMPARED_LOGITS = 1000


class Decoder(Protocol):
    def feed(self, tokens: list[int]) -> NDArray[np.float32]:
        """The logits of the last token."""

    def reset(self) -> None: ...


class _Ours:
    def __init__(self, model: Any) -> None:
        """A model, or an exported package."""
        self._model, self._state = model, model.new_state()

    def feed(self, tokens: list[int]) -> NDArray[np.float32]:
        start, stop = self._state.length, self._state.length + len(tokens)
        feeds = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, stop), np.int64),
            "position_ids": np.arange(start, stop)[None],
        }
        return np.ravel(self._model.run(feeds, state=self._state)["logits"])

    def reset(self) -> None:
        self._state.reset()


def compiled(path: Path, cache: str, threads: int, **options: Any) -> Any:
    import nbpasses as nbp

    options |= {"outputs": {"logits": np.s_[:, -1]}, "cache": None if cache == "float32" else cache}
    return nbp.compile(nbp.load(path), threads=threads, carry="auto", **options)


def _decoder(engine: str, path: Path, cache: str, threads: int) -> Decoder:
    if engine == "nbpasses":
        return _Ours(compiled(path, cache, threads))
    if engine == "export":
        sys.path.insert(0, str(path.parent))
        return _Ours(importlib.import_module(path.name))
    from benchmarks import llama_peer

    return llama_peer.Decoder(path, threads, CAPACITY, flash_attention=engine == "flash")


def main(engine: str, path: Path, cache: str, threads: int, clock: Callable[[], float]) -> None:
    before = peak_resident_bytes()
    decoder = _decoder(engine, path, cache, threads)
    for tokens in map(json.loads, sys.stdin):
        if tokens is None:
            decoder.reset()
            continue
        began = clock()
        logits = decoder.feed(tokens)[:_COMPARED_LOGITS]
        seconds = clock() - began
        print(json.dumps([seconds, peak_resident_bytes() - before, logits.tolist()]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]), getattr(time, sys.argv[5]))
