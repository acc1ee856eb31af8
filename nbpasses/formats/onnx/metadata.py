"""What a model says about itself."""

from typing import Any

from onnx import ModelProto

from nbpasses.formats.onnx.tensors import text

#: In a graph's `attrs`: a dict, with ONNX's names for the fields.
METADATA = "metadata"


def metadata_of(model: ModelProto) -> dict[str, Any]:
    return {
        "producer_name": text(model.producer_name),
        "producer_version": text(model.producer_version),
        "domain": text(model.domain),
        "model_version": model.model_version,
        "doc_string": text(model.doc_string),
        "graph_name": text(model.graph.name),
        "metadata_props": {text(entry.key): text(entry.value) for entry in model.metadata_props},
    }


def own_name(model: ModelProto) -> str:
    """PyTorch calls every graph `main_graph`, but records the class of the exported module."""
    for node in model.graph.node:
        for entry in node.metadata_props:
            outermost = text(entry.value).partition("/")[0]  # Such as ": torchvision.ResNet".
            if entry.key == "namespace" and outermost.startswith(": "):
                return outermost[2:].rpartition(".")[2] or "model"
    return text(model.graph.name) or "model"
