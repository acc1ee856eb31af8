"""Inputs like those that a deployment meets: pages and lines of real text, sentences, photographs.

Each function gives an endless, seeded stream of feeds. Streams for `fitting` and for testing share
no sentence and no photograph.
"""

import itertools
import re
from collections.abc import Iterator
from functools import cache
from pydoc_data.topics import topics

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from benchmarks import models
from benchmarks.inputs import Feed

_PHOTOGRAPHS = {
    True: (
        *("astronaut.png", "brick.png", "coffee.png", "hubble_deep_field.jpg"),
        *("motorcycle_left.png", "retina.jpg", "page.png", "grass.png"),
    ),
    False: ("chelsea.png", "rocket.jpg", "camera.png", "coins.png", "clock_motion.png"),
}
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


@cache
def prose() -> list[str]:
    """The sentences of Python's language reference, which every Python ships."""
    text = " ".join(" ".join(topics.values()).split())
    return list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-z][a-zA-Z ,;-]{30,400}\.(?= )", text)))


def _sentences(fitting: bool) -> tuple[Iterator[str], np.random.Generator]:
    half, rng = len(prose()) // 2, np.random.default_rng(fitting)
    return itertools.cycle(rng.permutation(prose()[:half] if fitting else prose()[half:])), rng


def _scanned(
    rows: list[str], size: tuple[int, int], pitch: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Dark ink on tinted paper, a little blurred and noisy, in [-1, 1]."""
    paper, ink = (tuple(rng.integers(*span, 3).tolist()) for span in ((200, 256), (0, 80)))
    image, font = Image.new("RGB", size, paper), ImageFont.load_default(size=0.62 * pitch)
    draw = ImageDraw.Draw(image)
    for index, row in enumerate(rows):
        draw.text((int(rng.integers(2, pitch // 2)), (index + 0.5) * pitch), row, ink, font, "lm")
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.8))), np.float32)
    pixels += rng.uniform(0, 5) * rng.standard_normal(pixels.shape, np.float32)
    return np.asarray(pixels.clip(0, 255).transpose(2, 0, 1) / 127.5 - 1)


def _cut(sentence: str, letters: int) -> str:
    return sentence[:letters].rsplit(" ", 1)[0]


def pages(fitting: bool, side: int = 960) -> Iterator[Feed]:
    sentences, rng = _sentences(fitting)
    while True:
        pitch = int(rng.integers(26, 56))
        rows = [_cut(next(sentences), 3 * side // pitch) for _ in range(side // pitch)]
        rows = [row if rng.random() < 0.8 else "" for row in rows]
        yield {"x": _scanned(rows, (side, side), pitch, rng)[None]}


def lines(fitting: bool, batch: int = 6, width: int = 320) -> Iterator[Feed]:
    sentences, rng = _sentences(fitting)
    while True:
        rows = [_cut(next(sentences), width // 15) for _ in range(batch)]
        yield {"x": np.stack([_scanned([row], (width, 48), 48, rng) for row in rows])}


def passages(fitting: bool, batch: int = 8, tokens: int = 256) -> Iterator[Feed]:
    """From one sentence to a dozen in each row, padded or cut to `tokens`."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(models.minilm_tokenizer()))
    tokenizer.enable_truncation(tokens)
    tokenizer.enable_padding(length=tokens)
    sentences, rng = _sentences(fitting)
    while True:
        counts = rng.integers(1, 13, batch)
        rows = tokenizer.encode_batch([" ".join(itertools.islice(sentences, n)) for n in counts])
        mask = np.array([row.attention_mask for row in rows])
        ids = np.array([row.ids for row in rows])
        yield {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def photographs(fitting: bool) -> Iterator[Feed]:
    """Four crops of each photograph that ships with scikit-image, normalised as for ImageNet."""
    rng, folder = np.random.default_rng(fitting), models.photographs()
    for name in itertools.cycle(np.repeat(_PHOTOGRAPHS[fitting], 4)):
        image = Image.open(folder / name).convert("RGB")
        side = rng.uniform(0.55, 1) * min(image.size)
        left, top = (rng.uniform(0, length - side) for length in image.size)
        crop = image.resize((224, 224), box=(left, top, left + side, top + side))
        pixels = (np.asarray(crop, np.float32) / 255 - _MEAN) / _DEVIATION
        yield {"pixel_values": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])}
