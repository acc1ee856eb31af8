"""Transformers, with attention written out as matmuls and a softmax."""

from nbpasses.builder import Tensor
from nbpasses.errors import InputError
from nbpasses.ir import Dim, Graph
from nbpasses.zoo.layers import Layers


def transformer(
    tokens: Dim = 128,
    *,
    batch: Dim = 1,
    width: int = 256,
    heads: int = 4,
    layers: int = 4,
    seed: int = 0,
) -> Graph:
    """An encoder in BERT's order, from embeddings `x` to `y`, both [batch, tokens, width]."""
    b = Layers("transformer", seed)
    x = b.input("x", (batch, tokens, width))
    for layer in range(layers):
        with b.scope(f"layer{layer + 1}"):
            with b.scope("attention"):
                x = b.token_norm(x + _attention(b, x, heads))
            with b.scope("feed_forward"):
                x = b.token_norm(x + _feed_forward(b, x))
    return b.resizable(x, "batch", "tokens", None)


def vit(
    size: int = 224,
    *,
    batch: int = 1,
    patch: int = 16,
    width: int = 192,
    heads: int = 3,
    layers: int = 12,
    classes: int = 1000,
    seed: int = 0,
) -> Graph:
    """A vision transformer, by default of the size ViT-Ti/16, from the image `x` to `y`."""
    b = Layers("vit", seed)
    with b.scope("embedding"):
        x = b.conv(b.image(batch, size), width, patch, stride=patch, padding=0, bias=True)
        x = b.flatten(x, start=2).transpose(0, 2, 1)
        summary = b.expand(b.random(1, 1, width, spread=1), shape=(batch, 1, width))
        x = b.concat(summary, x, axis=1)
        x = x + b.random(1, int(x.shape[1]), width, spread=0.1)
    for layer in range(layers):
        with b.scope(f"layer{layer + 1}"):
            with b.scope("attention"):
                x = x + _attention(b, b.token_norm(x), heads)
            with b.scope("feed_forward"):
                x = x + _feed_forward(b, b.token_norm(x))
    with b.scope("head"):
        return b.build(y=b.dense(b.token_norm(x)[:, 0], classes))


def _attention(b: Layers, x: Tensor, heads: int) -> Tensor:
    width = int(x.shape[-1])
    if width % heads:
        raise InputError(f"a width of {width} cannot be shared among {heads} heads")
    query, key, value = (
        b.dense(x, width).reshape(0, 0, heads, width // heads).transpose(order)
        for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
    )
    mixed = b.softmax(query @ key * (width // heads) ** -0.5) @ value
    return b.dense(mixed.transpose(0, 2, 1, 3).reshape(0, 0, width), width)


def _feed_forward(b: Layers, x: Tensor) -> Tensor:
    width = int(x.shape[-1])
    return b.dense(b.gelu(b.dense(x, 4 * width)), width)
