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
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks import cache, models
from benchmarks.generation_worker import LONG, PROMPT, Figures
from benchmarks.planning import MIB, row, table

_ROOT = Path(__file__).parents[1]


def _quantize_blocks(folder: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    wide = onnx.load(models.path("smollm2"))
    quantizer = MatMulNBitsQuantizer(wide, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    onnx.save(quantizer.model.model, folder / "model.onnx")


#: For each width of weights: what finds our model, and the name of llama.cpp's.
WEIGHTS: dict[str, tuple[Callable[[], Path], str]] = {
    "float32": (partial(models.path, "smollm2"), "float32"),
    "int8": (partial(models.path, "smollm2-int8"), "Q8_0"),
    "int4": (lambda: cache.folder("smollm2-q4", _quantize_blocks) / "model.onnx", "Q4_0"),
}


def _run(*command: object) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, cwd=_ROOT, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return done.stdout


def _make_gguf(python: Path, folder: Path) -> None:
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors"]
    source = snapshot_download(models.DECODERS["smollm2"][0], allow_patterns=files)
    _run(python, "-m", "benchmarks.llama_peer", source, folder)


def _measure(
    python: object, engine: str, path: Path, options: argparse.Namespace
) -> tuple[Figures, NDArray[np.float64]]:
    clock = "process_time" if options.cpu_time else "perf_counter"
    printed = _run(
        python, "-m", "benchmarks.generation_worker", engine, path, options.threads, clock
    )
    figures, logits = json.loads(printed)
    return Figures(*figures), np.array(logits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=Path, help="a Python that has llama-cpp-python")
    parser.add_argument("--weights", nargs="+", choices=WEIGHTS, default=list(WEIGHTS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args()
    times = "a token, ms", f"a token after {LONG:,}", f"a prompt of {PROMPT}, ms"
    table("weights", "engine", *times, "added, MiB", "error of the logits")
    exact: NDArray[np.float64] | None = None

    def show(weights: str, engine: str, figures: Figures, logits: NDArray[np.float64]) -> None:
        """The error is the L2 norm of the difference from our float32 answer, over its own."""
        error = (
            "" if exact is None else f"{np.linalg.norm(logits - exact) / np.linalg.norm(exact):.2g}"
        )
        cells = (f"{seconds * 1e3:,.1f}" for seconds in figures[:3])
        row(weights, engine, *cells, round(figures.added / MIB), error)

    for weights in options.weights:
        find, peer_name = WEIGHTS[weights]
        ours, logits = _measure(sys.executable, "nbpasses", find(), options)
        show(weights, "nbpasses", ours, logits)
        exact = logits if weights == "float32" else exact
        if options.llama:
            folder = cache.folder("smollm2-gguf", partial(_make_gguf, options.llama))
            (plain, logits), (flash, _) = (
                _measure(options.llama, engine, folder / f"{peer_name}.gguf", options)
                for engine in ("plain", "flash")
            )
            peer = Figures._make(map(min, plain, flash))
            show(peer_name, "llama.cpp", peer, logits)
            row("", "**ratio**", *(f"**{a / b:.2f}**" for a, b in zip(ours, peer, strict=True)), "")


if __name__ == "__main__":
    main()
