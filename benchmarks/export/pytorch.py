"""NAME FORMAT TARGET.onnx: export a Hugging Face model as its users would."""

import sys
from typing import Any

import torch
import transformers

from benchmarks import inputs


class Logits(torch.nn.Module):  # type: ignore[misc]
    """Gives a transformers model positional inputs and one output."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *tensors: Any) -> Any:
        return self.model(**dict(zip(self.names, tensors, strict=True))).logits


def export(name: str, format: str, target: str) -> None:
    if name == "vit":
        model = transformers.ViTForImageClassification.from_pretrained(
            "google/vit-base-patch16-224"
        )
        feed, axes = inputs.make(name, (2, 3, 224, 224)), {0: "batch"}
    elif name == "resnet50-trained":
        model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
        feed, axes = inputs.make("vit", (2, 3, 224, 224)), {0: "batch"}
    elif name in ("swin", "segformer"):  # With random weights, at one size.
        torch.manual_seed(0)
        if name == "swin":
            config = transformers.SwinConfig(depths=[2, 2, 2, 2], num_labels=100)
            model = transformers.SwinForImageClassification(config)
        else:
            model = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig())
        feed, axes = inputs.make(name), {}
    else:
        model = transformers.GPT2LMHeadModel.from_pretrained(
            "distilbert/distilgpt2", use_cache=False
        )
        feed, axes = inputs.make(name, (2, 16)), {0: "batch", 1: "sequence"}
    options: dict[str, Any]
    if format == "onnx-dynamo":
        options = {"dynamo": True, "dynamic_shapes": ((axes,) * len(feed),)}
    else:
        dynamic_axes = dict.fromkeys([*feed, "logits"], axes)
        options = {"dynamo": False, "opset_version": 17, "dynamic_axes": dynamic_axes}
    torch.onnx.export(
        Logits(model, list(feed)).eval(),
        tuple(torch.from_numpy(array) for array in feed.values()),
        target,
        input_names=list(feed),
        output_names=["logits"],
        **options,
    )


if __name__ == "__main__":
    export(*sys.argv[1:])
