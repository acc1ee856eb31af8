"""Ready networks with seeded weights, unfused, as an exporter would give them.

A batch, an image side or a number of tokens may be a name, which leaves it open. All but the
ViT also take other sizes later, from `with_shapes` or in the explorer.
"""

from nbpasses.zoo.attention import transformer, vit
from nbpasses.zoo.convolutional import mobilenet_v2, resnet, teaching, unet
from nbpasses.zoo.samples import sample_inputs, sample_shapes

__all__ = [
    "mobilenet_v2",
    "resnet",
    "sample_inputs",
    "sample_shapes",
    "teaching",
    "transformer",
    "unet",
    "vit",
]
