"""The survey's networks. Repeated layers add time but no new case, so most keep only a few."""

from dataclasses import dataclass, field
from typing import Any, Literal

from benchmarks import accuracy
from benchmarks.inputs import Shape


@dataclass(frozen=True)
class Stock:
    """A model of `benchmarks.models`, with inputs of this shape."""

    model: str
    shape: Shape
    format: str = "onnx"
    tolerance = accuracy.LIMIT


@dataclass(frozen=True)
class Exported:
    """A PyTorch network with seeded random weights."""

    #: A name in `benchmarks.export.modules` if the input is `x`, or else a class of transformers.
    builder: str
    #: Those named `*_ids` or `*_mask` hold integers.
    inputs: dict[str, Shape]
    config: dict[str, Any] = field(default_factory=dict)
    #: Which of PyTorch's two exporters writes it.
    dynamo: bool = False
    precision: Literal["float32", "float16", "int8"] = "float32"
    #: The error that `--run` allows. Narrow numbers need more, as no two runtimes round alike.
    tolerance: float = field(default=accuracy.LIMIT, repr=False)

    @property
    def is_handwritten(self) -> bool:
        return "x" in self.inputs


def _image(side: int = 224, batch: int = 1) -> dict[str, Shape]:
    return {"pixel_values": (batch, 3, side, side)}


def _text(length: int, batch: int = 1) -> dict[str, Shape]:
    return dict.fromkeys(("input_ids", "attention_mask"), (batch, length))


def _x(*shape: int) -> dict[str, Shape]:
    return {"x": shape}


_LAYERS = {
    "hidden_size": 384,
    "intermediate_size": 1536,
    "num_attention_heads": 6,
    "num_hidden_layers": 2,
}
_WORDS = {"vocab_size": 2000}
_TEXT = _LAYERS | _WORDS
_SPEECH = _LAYERS | {"conv_dim": [256] * 7}
_STAGES = {"depths": [1, 1, 2, 1]}
_SEQ2SEQ = {
    "d_model": 256,
    **dict.fromkeys(("encoder_layers", "decoder_layers"), 1),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 8),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), 1024),
}

NETWORKS: dict[str, Stock | Exported] = {
    # Image classifiers: convolutional
    "resnet50": Stock("resnet50", (1, 3, 224, 224)),
    "mobilenet_v2": Stock("mobilenet_v2", (1, 3, 224, 224), "pdmodel"),
    "mobilenet_v3": Stock("mobilenet_v3", (1, 3, 224, 224), "pir"),
    "shufflenet_v2": Stock("shufflenet_v2", (1, 3, 224, 224)),
    "squeezenet_batch4": Stock("squeezenet", (4, 3, 224, 224)),
    "inception_v3": Stock("inception_v3", (1, 3, 299, 299)),
    "densenet": Exported("densenet", _x(1, 3, 224, 224)),
    "alexnet": Exported("alexnet", _x(1, 3, 224, 224)),
    "se_resnext": Exported("se_resnext", _x(1, 3, 224, 224)),
    "resnest": Exported("resnest", _x(1, 3, 224, 224)),
    "convmixer": Exported("convmixer", _x(1, 3, 224, 224)),
    "regnet_y": Exported("RegNetForImageClassification", _image(), _STAGES),
    "bit": Exported("BitForImageClassification", _image(), _STAGES),
    "efficientnet": Exported(
        "EfficientNetForImageClassification",
        _image(),
        {"width_coefficient": 1.0, "depth_coefficient": 0.5, "hidden_dim": 1280},
    ),
    "convnext_v2": Exported("ConvNextV2ForImageClassification", _image(), _STAGES, dynamo=True),
    "resnet_float16": Exported("resnet", _x(1, 3, 224, 224), precision="float16", tolerance=1e-2),
    "resnet_int8": Exported("resnet", _x(1, 3, 224, 224), precision="int8", tolerance=3e-2),
    # Image classifiers: tokens, windows and hybrids
    "vit_batch4": Exported("ViTForImageClassification", _image(batch=4), _LAYERS, dynamo=True),
    "swin": Exported(
        "SwinForImageClassification", _image(), {"depths": [2, 2], "num_heads": [3, 6]}
    ),
    "mobilevit": Exported("MobileViTForImageClassification", _image(256)),
    "levit": Exported("LevitForImageClassification", _image(), {"depths": [1, 1, 1]}),
    "poolformer": Exported("PoolFormerForImageClassification", _image(), _STAGES),
    "focalnet": Exported("FocalNetForImageClassification", _image(), {"depths": [1, 1, 1, 1]}),
    "mlp_mixer": Exported("mlp_mixer", _x(1, 3, 224, 224)),
    "gmlp": Exported("gmlp", _x(1, 3, 224, 224)),
    "xcit": Exported("xcit", _x(1, 3, 224, 224)),
    # Segmentation, restoration and detection
    "unet": Exported("UNet", _x(1, 3, 256, 256)),
    # A near tie in a pool moves a whole pixel: the input's last bit moves ONNX Runtime by 8e-2.
    "segnet": Exported("segnet", _x(1, 3, 192, 256), dynamo=True, tolerance=0.2),
    "deeplab_v3": Exported("MobileNetV2ForSemanticSegmentation", _image(384)),
    "segformer": Exported("SegformerForSemanticSegmentation", _image(512), {"depths": [1] * 4}),
    "pointnet_batch2": Exported("pointnet", _x(2, 3, 2048)),
    "super_resolution": Exported("super_resolution", _x(1, 3, 180, 320), dynamo=True),
    "style_transfer": Exported("style_transfer", _x(1, 3, 256, 256)),
    "yolo": Exported("Yolo", _x(1, 3, 640, 640)),
    "detr": Exported(
        "DetrForObjectDetection",
        _image(480),
        _SEQ2SEQ
        | {"backbone_config": {"model_type": "resnet", "out_indices": [4], "depths": [1] * 4}},
    ),
    # Reading text in images
    "ocr_det": Stock("det", (1, 3, 640, 640), "pdmodel"),
    "ocr_rec_batch6": Stock("rec", (6, 3, 48, 320)),
    "ocr_cls": Stock("cls", (1, 3, 48, 192), "pdmodel"),
    "crnn": Exported("Crnn", _x(1, 1, 32, 512)),
    # Text encoders
    "minilm_batch8": Stock("minilm", (8, 256)),
    "bert_short": Exported("BertForSequenceClassification", _text(64), _TEXT),
    "roberta": Exported("RobertaForTokenClassification", _text(128), _TEXT, dynamo=True),
    "mpnet": Exported("MPNetModel", _text(384), _TEXT),
    "deberta_v2": Exported(
        "DebertaV2Model",
        _text(256),
        _TEXT
        | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 64},
    ),
    "modernbert": Exported("ModernBertModel", _text(512), _TEXT | {"pad_token_id": 0}, dynamo=True),
    "t5_encoder": Exported("T5EncoderModel", _text(512), _WORDS | {"num_layers": 2}),
    # Text decoders
    "gpt2": Exported("GPT2LMHeadModel", _text(256), _TEXT),
    "llama": Exported(
        "LlamaForCausalLM", _text(512), _TEXT | {"num_key_value_heads": 2}, dynamo=True
    ),
    "gemma2": Exported(
        "Gemma2ForCausalLM",
        _text(256),
        _TEXT | {"num_key_value_heads": 3, "head_dim": 64, "sliding_window": 128},
        dynamo=True,
    ),
    "gpt_neox_batch2": Exported("GPTNeoXForCausalLM", _text(128, batch=2), _TEXT),
    "bloom": Exported(
        "BloomForCausalLM", _text(256), _WORDS | {"hidden_size": 384, "n_head": 6, "n_layer": 2}
    ),
    "falcon": Exported("FalconForCausalLM", _text(256), _LAYERS | _WORDS),
    # Speech
    "whisper": Exported(
        "WhisperModel",
        {"input_features": (1, 80, 3000), "decoder_input_ids": (1, 4)},
        _SEQ2SEQ | _WORDS | {"pad_token_id": 0},
        dynamo=True,
    ),
    "wav2vec2": Exported("Wav2Vec2ForCTC", {"input_values": (1, 64000)}, _SPEECH),
    "conformer": Exported(
        "Wav2Vec2ConformerForCTC",
        {"input_values": (1, 64000)},
        _SPEECH | _WORDS | {"feat_extract_norm": "layer", "num_hidden_layers": 1},
    ),
    "audio_tagger": Exported("audio_tagger", _x(1, 1, 160000)),
    "vocoder": Exported("vocoder", _x(1, 80, 200)),
    "tasnet": Exported("tasnet", _x(1, 1, 32000)),
    # Video
    "temporal_shift": Exported("temporal_shift", _x(8, 3, 112, 112)),
    "r2plus1d": Exported("r2plus1d", _x(1, 3, 8, 112, 112)),
}
