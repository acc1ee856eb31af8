"""Seeded inputs on which each model gives an answer worth comparing."""

import string
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Shape = tuple[int, ...]
Feed = dict[str, NDArray[Any]]

_USUAL_SHAPES = {
    "det": (1, 3, 960, 960),
    "rec": (6, 3, 48, 320),
    "cls": (6, 3, 48, 192),
    "inception_v3": (1, 3, 299, 299),
    "segformer": (1, 3, 512, 512),
    "minilm": (8, 256),
    "distilgpt2": (1, 64),
}


def usual_shape(name: str) -> Shape:
    return _USUAL_SHAPES.get(name, (1, 3, 224, 224))


def make(name: str, shape: Shape | None = None, seed: int = 0) -> Feed:
    """Every input of model `name`, for images of shape NCHW or tokens of shape (batch, length)."""
    shape = shape or usual_shape(name)
    rng = np.random.default_rng(seed)
    match name:
        case "det":
            return {"x": rendered_text(shape, rng, line_height=min(40, shape[2]))}
        case "rec" | "cls":
            return {"x": rendered_text(shape, rng, line_height=shape[2])}
        case "minilm":
            feed = tokens(shape, rng)
            return {**feed, "token_type_ids": np.zeros(shape, np.int64)}
        case "distilgpt2":
            return tokens(shape, rng)
        case "vit" | "swin" | "segformer":
            return {"pixel_values": photos(shape, rng)}
        case _:
            return {"x": photos(shape, rng)}


def shapes(feed: Feed) -> dict[str, Shape]:
    """The `shapes=` argument of `nbp.load` for these inputs."""
    return {name: array.shape for name, array in feed.items()}


def rendered_text(shape: Shape, rng: np.random.Generator, line_height: int) -> NDArray[np.float32]:
    """Black lines of text on white, in [-1, 1]. A text detector answers zero on noise."""
    batch, _, height, width = shape
    font = ImageFont.load_default(size=0.6 * line_height)
    letters = list(string.ascii_lowercase + string.digits)
    images = np.empty(shape, np.float32)
    for item in range(batch):
        page = Image.new("L", (width, height), "white")
        draw = ImageDraw.Draw(page)
        for top in range(0, height - line_height + 1, line_height):
            words = [
                "".join(rng.choice(letters, rng.integers(3, 9))).capitalize()
                for _ in range(1 + width // (3 * line_height))
            ]
            left = int(rng.integers(2, 3 + width // 8))
            draw.text((left, top + line_height / 2), " ".join(words), font=font, anchor="lm")
        images[item] = np.asarray(page, np.float32) / 127.5 - 1
    return images


def photos(shape: Shape, rng: np.random.Generator) -> NDArray[np.float32]:
    """Images of about unit variance that, like photographs, have detail at every scale."""
    batch, channels, height, width = shape
    images = 0.4 * rng.standard_normal(shape, np.float32)
    for item, channel in np.ndindex(batch, channels):
        for cells in (2, 6, 18, 54):
            coarse = Image.fromarray(rng.standard_normal((cells, cells), np.float32))
            smooth = coarse.resize((width, height), Image.Resampling.BICUBIC)
            images[item, channel] += 0.5 * np.asarray(smooth)
    return images


def tokens(shape: Shape, rng: np.random.Generator) -> Feed:
    """Token ids that BERT and GPT-2 both know, with the end of every row masked out."""
    batch, length = shape
    kept = rng.integers((length + 1) // 2, max(length, 2), (batch, 1))
    mask = (np.arange(length) < kept).astype(np.int64)
    ids = rng.integers(1000, 30000, shape, dtype=np.int64)
    return {"input_ids": ids * mask, "attention_mask": mask}
