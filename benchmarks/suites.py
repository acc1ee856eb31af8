"""Which models are measured, on which inputs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    model: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.model} {'x'.join(map(str, self.shape))}"


_IMAGE = (1, 3, 224, 224)

SUITES = {
    "main": [
        Case("det", (1, 3, 960, 960)),
        Case("det", (1, 3, 2560, 1920)),
        Case("rec", (6, 3, 48, 320)),
        Case("resnet50", _IMAGE),
        Case("resnet50", (16, 3, 224, 224)),
        Case("mobilenet_v2", _IMAGE),
        Case("mobilenet_v3", _IMAGE),
        Case("densenet121", _IMAGE),
        Case("minilm", (8, 256)),
    ],
    "untuned": [
        Case("det", (1, 3, 736, 1184)),
        Case("det", (3, 3, 320, 416)),
        Case("rec", (3, 3, 48, 517)),
        Case("cls", (6, 3, 48, 192)),
        Case("resnet50", (3, 3, 197, 251)),
        Case("mobilenet_v2", (1, 3, 333, 445)),
        Case("mobilenet_v3", (3, 3, 160, 161)),
        Case("densenet121", (1, 3, 289, 321)),
        Case("inception_v3", (1, 3, 299, 299)),
        Case("shufflenet_v2", _IMAGE),
        Case("squeezenet", _IMAGE),
        Case("minilm", (1, 16)),
        Case("minilm", (3, 512)),
        Case("vit", _IMAGE),
        Case("distilgpt2", (1, 64)),
        Case("swin", _IMAGE),
        Case("segformer", (1, 3, 512, 512)),
    ],
    # Measured with an empty kernel cache.
    "cold": [Case("det", (1, 3, 960, 960)), Case("minilm", (8, 256))],
}
