"""ENGINE MODEL THREADS CLOCK: one decoder's times, in a process of its own, as a line of JSON."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from benchmarks.worker import peak_resident_bytes

SHORT, PROMPT, LONG = 20, 512, 2048
_TOKENS, _PROMPTS = 40, 3


class Figures(NamedTuple):
    #: Seconds, each.
    token: float
    late_token: float
    prompt: float
    #: Bytes: the peak of the process, less Python with NumPy.
    added: int


class Decoder(Protocol):
    def feed(self, tokens: list[int]) -> NDArray[np.float32]:
        """The logits of the last token."""

    def reset(self) -> None: ...


class _Ours:
    def __init__(self, path: Path, threads: int) -> None:
        import nbpasses as nbp

        last = {"logits": np.s_[:, -1]}
        self._model = nbp.compile(nbp.load(path), threads=threads, carry="auto", outputs=last)
        self._state = self._model.new_state()

    def feed(self, tokens: list[int]) -> NDArray[np.float32]:
        start, stop = self._state.length, self._state.length + len(tokens)
        feeds = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, stop), np.int64),
            "position_ids": np.arange(start, stop)[None],
        }
        return self._model.run(feeds, state=self._state)["logits"][0]

    def reset(self) -> None:
        self._state.reset()


def _decoder(engine: str, path: Path, threads: int) -> Decoder:
    if engine == "nbpasses":
        return _Ours(path, threads)
    from benchmarks import llama_peer

    return llama_peer.Decoder(path, threads, LONG + _TOKENS, flash_attention=engine == "flash")


def main(engine: str, path: Path, threads: int, clock: Callable[[], float]) -> None:
    ids = np.random.default_rng(0).integers(1000, 30000, LONG + _TOKENS).tolist()
    before = peak_resident_bytes()
    decoder = _decoder(engine, path, threads)

    def timed(start: int, stop: int) -> float:
        began = clock()
        decoder.feed(ids[start:stop])
        return clock() - began

    def token_after(start: int) -> float:
        return statistics.median(timed(at, at + 1) for at in range(start, start + _TOKENS))

    logits = decoder.feed(ids[:SHORT]).tolist()
    token, prompts = token_after(SHORT), []
    for _ in range(_PROMPTS):
        decoder.reset()
        prompts.append(timed(0, PROMPT))
    decoder.feed(ids[PROMPT:LONG])
    figures = Figures(token, token_after(LONG), min(prompts), peak_resident_bytes() - before)
    print(json.dumps([figures, logits]))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), getattr(time, sys.argv[4]))
