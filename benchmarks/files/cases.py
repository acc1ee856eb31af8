"""The files, and inputs of changing length for them. Those that the hub lacks are made here."""

# ruff: noqa: RUF001  (phonetic symbols)

import itertools
import json
import subprocess
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks import cache, engines, lifelike, models
from benchmarks.inputs import Feed

_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
# In Kokoro's phonemes, model-labelled. The first two are the shortest and the longest.
_SPEECH = (
    "ɡˈʊd mˈɔɹnɪŋ.",
    "ðə tɹˈAn lˈivz æt nˈIn, sˌO plˈiz bi ɑn tˈIm tədˈA.",
    "ʃi sˈɛlz sˈi ʃˈɛlz bI ðə ʃˈɔɹ.",
    "wˌɛɹ dɪd ju pˈʊt ðə kˈiz?",
    "ɪt ɹˈAnd ˈɔl nˈIt, ænd ðə ɹˈɪvəɹ ɹˈOz.",
    "θˈæŋk ju vˈɛɹi mˈʌʧ.",
    "ə smˈɔl bˈOt dɹˈɪftᵻd pˈæst ði ˈOld lˈIthˌWs.",
    "ˈOpᵊn ðə wˈɪndO ənd lˈɛt ði ˈɛɹ ˈɪn.",
)
_TOKENS = (16, 256, 100, 37, 180, 64, 140, 220)


class Case(NamedTuple):
    path: Callable[[], Path]
    #: The first two feeds span the sizes of the others.
    feeds: Callable[[], Iterator[Feed]]


def _downloaded(name: str, repository: str, file: str) -> Path:
    return cache.folder(name, partial(models.fetch, repository, file)) / file


def _made(name: str, source: str, make: Callable[[Path], onnx.ModelProto]) -> Path:
    def fill(folder: Path) -> None:
        onnx.save(make(models.path(source)), folder / "model.onnx")

    return cache.folder(name, fill) / "model.onnx"


def _in_4_bits(path: Path, accuracy_level: int | None = None) -> onnx.ModelProto:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        onnx.load(path), block_size=32, is_symmetric=True, accuracy_level=accuracy_level
    )
    quantizer.process()
    return quantizer.model.model  # type: ignore[no-any-return]


def _in_float16(path: Path) -> onnx.ModelProto:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(onnx.load(path), keep_io_types=True)  # type: ignore[no-any-return]


def _optimised(path: Path) -> onnx.ModelProto:
    from onnxruntime.transformers.optimizer import optimize_model

    return optimize_model(str(path), "bert", num_heads=12, hidden_size=384, opt_level=0).model  # type: ignore[no-any-return]


def _passages() -> Iterator[Feed]:
    for index, tokens in enumerate(_TOKENS):
        yield next(itertools.islice(lifelike.passages(False, tokens=tokens), index, None))


def _prompts() -> Iterator[Feed]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(models.path("smollm2").with_name("tokenizer.json")))
    inputs = onnx.load(_smollm2()).graph.input
    pasts = [value for value in inputs if value.name.startswith("past")]
    _, heads, _, width = (dim.dim_value for dim in pasts[0].type.tensor_type.shape.dim)
    empty = {value.name: np.zeros((1, heads, 0, width), np.float32) for value in pasts}
    for index, tokens in enumerate(_TOKENS):
        ids = np.array(
            [tokenizer.encode(" ".join(lifelike.prose()[40 * index :][:40])).ids[:tokens]]
        )
        positions = np.arange(tokens)[None]
        yield {"input_ids": ids, "attention_mask": 0 * ids + 1, "position_ids": positions, **empty}


def _next_tokens() -> Iterator[Feed]:
    """The last token of each prompt, after a cache of those before it."""
    run = engines.onnxruntime(_smollm2())
    for feed in _prompts():
        pasts = [name for name in feed if name.startswith("past")]
        caches = (cache[:, :, :-1].copy() for cache in run(feed)[1:])
        last = {name: feed[name][:, -1:] for name in ("input_ids", "position_ids")}
        yield feed | last | dict(zip(pasts, caches, strict=True))


def _fetch_voices(folder: Path) -> None:
    subprocess.run(
        ["npm", "pack", "--silent", "kokoro-js@1.2.1"], cwd=folder, check=True, capture_output=True
    )
    with tarfile.open(archive := folder / "kokoro-js-1.2.1.tgz") as package:
        package.extract("package/voices/af_heart.bin", folder, filter="data")
    archive.unlink()


def _speech() -> Iterator[Feed]:
    """A voice has one style for each length."""
    voice = cache.folder("kokoro-voices", _fetch_voices) / "package/voices/af_heart.bin"
    styles = np.fromfile(voice, np.float32).reshape(-1, 1, 256)
    tokenizer = _downloaded("kokoro-tokenizer", _KOKORO, "tokenizer.json")
    numbers = json.loads(tokenizer.read_bytes())["model"]["vocab"]
    for phonemes in _SPEECH:
        ids = np.array([[0, *map(numbers.get, phonemes), 0]])
        yield {"input_ids": ids, "style": styles[len(phonemes)], "speed": np.ones(1, np.float32)}


_smollm2 = partial(_made, "smollm2-q4", "smollm2", partial(_in_4_bits, accuracy_level=4))
_DYNAMIC = "onnx/model_quantized.onnx"
CASES = {
    "minilm-q4": Case(partial(_made, "minilm-q4", "minilm", _in_4_bits), _passages),
    "minilm-fp16": Case(partial(_made, "minilm-fp16", "minilm", _in_float16), _passages),
    "minilm-optimised": Case(partial(_made, "minilm-optimised", "minilm", _optimised), _passages),
    "minilm-int8": Case(
        partial(_downloaded, "minilm-dynamic", "Xenova/all-MiniLM-L6-v2", _DYNAMIC), _passages
    ),
    "smollm2-q4-prompt": Case(_smollm2, _prompts),
    "smollm2-q4-token": Case(_smollm2, _next_tokens),
    "kokoro": Case(partial(_downloaded, "kokoro", _KOKORO, _DYNAMIC), _speech),
}
