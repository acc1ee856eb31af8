"""Networks that are exported with open dimensions, and the sizes that each is given."""

import hashlib
from dataclasses import dataclass, replace

from benchmarks.inputs import Shape
from benchmarks.survey.manifest import NETWORKS, Exported


@dataclass(frozen=True)
class Open:
    network: Exported
    #: By axis, of every input: the sizes to draw from.
    axes: dict[int, range]

    @property
    def folder_name(self) -> str:
        """It changes with the network's configuration."""
        digest = hashlib.sha256(repr((self.network, list(self.axes))).encode()).hexdigest()
        return f"survey/open-{self.network.builder}-{digest[:8]}"


def _from(name: str, axes: dict[int, range], dynamo: bool | None = None, **config: object) -> Open:
    own = NETWORKS[name]
    assert isinstance(own, Exported)
    dynamo = own.dynamo if dynamo is None else dynamo
    return Open(replace(own, dynamo=dynamo, config=own.config | config), axes)


def _own(builder: str, axes: dict[int, range], *shape: int, dynamo: bool = False) -> Open:
    """A name in `benchmarks.export.open_sizes`."""
    return Open(Exported(builder, {"x": shape}, dynamo=dynamo), axes)


def _sides(least: int, most: int, step: int = 1) -> dict[int, range]:
    return dict.fromkeys((2, 3), range(least, most + 1, step))


_BATCH = {0: range(2, 5)}
_ODD_IMAGE: dict[str, Shape] = {"pixel_values": (1, 3, 227, 233)}
_TEXT = _BATCH | {1: range(2, 161)}
_SPEECH = {1: range(1600, 32001)}

OPEN_NETWORKS = {
    "bert": _from("bert_short", _TEXT),
    "roberta": _from("roberta", _TEXT),
    "mpnet": _from("mpnet", _TEXT),
    "deberta_v2": _from("deberta_v2", _TEXT),
    "modernbert": _from("modernbert", _TEXT),
    "t5_encoder": _from("t5_encoder", _TEXT, d_ff=1024),
    "vit": _from("vit_batch4", _BATCH),
    # The trace keeps the padding of windows only if its example needs some.
    "swin": Open(replace(_from("swin", {}).network, inputs=_ODD_IMAGE), _sides(64, 256)),
    "segformer": _from("segformer", _sides(64, 256)),
    "convnext_v2": _from("convnext_v2", _sides(64, 224), hidden_sizes=[32, 64, 128, 256]),
    "poolformer": _from("poolformer", _sides(64, 224), hidden_sizes=[32, 64, 128, 256]),
    "unet": _from("unet", _sides(32, 192, 8)),
    "deeplab_v3": _from("deeplab_v3", _sides(64, 256), depth_multiplier=0.5),
    "yolo": _from("yolo", _sides(64, 384, 32)),
    "style_transfer": _from("style_transfer", _sides(32, 192)),
    "super_resolution": _from("super_resolution", _sides(16, 128)),
    "detr": _from("detr", _sides(64, 256)),
    "resnest": _from("resnest", _BATCH | _sides(64, 128)),
    "crnn": _from("crnn", _BATCH | {3: range(16, 321)}),
    "wav2vec2": _from("wav2vec2", _SPEECH),
    "conformer": _from("conformer", _SPEECH),
    "audio_tagger": _from("audio_tagger", {2: _SPEECH[1]}),
    "vocoder": _from("vocoder", {2: range(8, 121)}),
    "tasnet": _from("tasnet", {2: range(800, 16001)}),
    "pointnet": _from("pointnet_batch2", _BATCH | {2: range(16, 1025)}),
    "googlenet": _own("googlenet", _sides(64, 256), 1, 3, 224, 224),
    "same_padding": _own("same_padding", _sides(64, 256), 1, 3, 224, 224),
    "pspnet": _own("pspnet", _sides(48, 192), 1, 3, 96, 96, dynamo=True),
    "padded_unet": _own("padded_unet", _sides(32, 192), 1, 3, 100, 108),
    "branches_and_loop": _own("branches_and_loop", _BATCH | {1: range(2, 65)}, 2, 20, 64),
}
