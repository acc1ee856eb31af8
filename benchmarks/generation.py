"""Text generation by SmolLM2-135M: `python -m benchmarks.generation [--llama PYTHON]`.

nbpasses carries the cache and keeps the last token's logits. llama.cpp is measured with and without
its flash attention, and each of its figures is the better one. It needs a Python of its own, with
`pip install --no-binary llama-cpp-python llama-cpp-python==0.3.38 gguf safetensors ml_dtypes`,
which builds it for this CPU in a few minutes.
"""

import argparse
import json
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks import cache, models
from benchmarks.generation_worker import CAPACITY, compiled
from benchmarks.planning import MIB, row, table

_ROOT = Path(__file__).parents[1]
_SHORT, _PROMPT, _LONG = 20, 512, 2048
# So many tokens are timed, in rounds of so many for each engine.
_TOKENS, _ROUND = 40, 5
_PEER_CACHE = "float16"  # Its default.


#: For each width of weights: our model, its caches, and llama.cpp's model.
WEIGHTS = {
    "float32": ("smollm2", ("float32", "float16"), "float32"),
    "int8": ("smollm2-int8", ("float32", "float16"), "Q8_0"),
    "int4": ("smollm2-int4", ("float32", "int8"), "Q4_0"),
}


def _make_gguf(python: Path, folder: Path) -> None:
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors"]
    source = snapshot_download(models.DECODERS["smollm2"][0], allow_patterns=files)
    subprocess.run([python, "-m", "benchmarks.llama_peer", source, folder], cwd=_ROOT, check=True)


class Figures(NamedTuple):
    #: Seconds, each.
    token: float
    late_token: float
    prompt: float
    #: Bytes: the peak of the process, less Python with NumPy.
    added: int


class _Worker:
    def __init__(self, stack: ExitStack, python: object, *arguments: object) -> None:
        command = [*map(str, (python, "-m", "benchmarks.generation_worker", *arguments))]
        self._log = stack.enter_context(TemporaryFile("w+"))  # noqa: SIM115
        pipe = subprocess.PIPE
        self._process = stack.enter_context(
            subprocess.Popen(
                command, cwd=_ROOT, stdin=pipe, stdout=pipe, stderr=self._log, text=True
            )
        )
        self.added, self.logits = 0, np.zeros(0)

    def reset(self) -> None:
        print("null", file=self._process.stdin, flush=True)

    def feed(self, tokens: list[int]) -> float:
        print(json.dumps(tokens), file=self._process.stdin, flush=True)
        assert self._process.stdout is not None
        if not (answer := self._process.stdout.readline()):
            self._log.seek(0)
            raise RuntimeError(self._log.read()[-2000:])
        seconds, self.added, logits = json.loads(answer)
        self.logits = np.array(logits)
        return float(seconds)


def _measure(workers: list[_Worker]) -> tuple[list[Figures], list[NDArray[np.float64]]]:
    """Each one's figures and first answer. They take turns, as the memory's speed drifts."""
    ids = np.random.default_rng(0).integers(1000, 30000, CAPACITY).tolist()

    def tokens_after(start: int) -> NDArray[np.float64]:
        rounds = [
            [[worker.feed([token]) for token in ids[at : at + _ROUND]] for worker in workers]
            for at in range(start, start + _TOKENS, _ROUND)
        ]
        return np.asarray(np.median(rounds, axis=(0, 2)))

    def prompt(length: int) -> list[float]:
        for worker in workers:
            worker.reset()
        return [worker.feed(ids[:length]) for worker in workers]

    prompt(_SHORT)
    logits, token = [worker.logits for worker in workers], tokens_after(_SHORT)
    prompts = np.min([prompt(_PROMPT) for _ in range(3)], axis=0)
    for worker in workers:
        worker.feed(ids[_PROMPT:_LONG])
    late, added = tokens_after(_LONG), (worker.added for worker in workers)
    return list(map(Figures, token, late, prompts, added)), logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=Path, help="a Python that has llama-cpp-python")
    parser.add_argument("--weights", nargs="+", choices=WEIGHTS, default=list(WEIGHTS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--export", action="store_true", help="run ours as an exported library")
    options = parser.parse_args()
    ours_name = "export" if options.export else "nbpasses"
    manner = options.threads, "process_time" if options.cpu_time else "perf_counter"
    times = "a token, ms", f"a token after {_LONG:,}", f"a prompt of {_PROMPT}, ms"
    table("weights", "engine", "cache", *times, "added, MiB", "error of the logits")
    exact: NDArray[np.float64] | None = None

    def show(labels: tuple[str, ...], figures: Figures, logits: NDArray[np.float64]) -> None:
        """The error is the L2 norm of the difference from our float32 answer, over its own."""
        error = None if exact is None else np.linalg.norm(logits - exact) / np.linalg.norm(exact)
        cells = (f"{seconds * 1e3:,.1f}" for seconds in figures[:3])
        row(*labels, *cells, round(figures.added / MIB), f"{error:.2g}" if error else "")

    for weights in options.weights:
        name, caches, peer_name = WEIGHTS[weights]
        with ExitStack() as stack:
            workers = []
            for kept in caches:
                path = models.path(name)
                if options.export:
                    limits = {"past_sequence_length": CAPACITY}
                    model = compiled(path, kept, options.threads, up_to=limits)
                    path = model.export(Path(stack.enter_context(TemporaryDirectory()), "net"))
                workers.append(_Worker(stack, sys.executable, ours_name, path, kept, *manner))
            for engine in ("plain", "flash") if options.llama else ():
                folder = cache.folder("smollm2-gguf", partial(_make_gguf, options.llama))
                path = folder / f"{peer_name}.gguf"
                workers.append(_Worker(stack, options.llama, engine, path, _PEER_CACHE, *manner))
            figures, logits = _measure(workers)
        exact = logits[0] if weights == "float32" else exact
        for kept, ours, answer in zip(caches, figures, logits, strict=False):
            show((weights, ours_name, kept), ours, answer)
        if peers := figures[len(caches) :]:
            peer = Figures._make(map(min, *peers))
            show((peer_name, "llama.cpp", _PEER_CACHE), peer, logits[-1])
            for kept, ours in zip(caches, figures, strict=False):
                ratios = (f"**{a / b:.2f}**" for a, b in zip(ours, peer, strict=True))
                row("", "**ratio**", kept, *ratios, "")


if __name__ == "__main__":
    main()
