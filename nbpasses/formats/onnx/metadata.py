"""What a model says about itself."""

from typing import Any

from onnx import ModelProto, helper

from nbpasses.formats.onnx.tensors import text
from nbpasses.ir import Graph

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
        "graph_doc_string": text(model.graph.doc_string),
        "metadata_props": {text(entry.key): text(entry.value) for entry in model.metadata_props},
    }


def set_metadata(model: ModelProto, graph: Graph) -> None:
    metadata = {"producer_name": "nbpasses", **graph.attrs.get(METADATA, {})}
    for field in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        if metadata.get(field):
            setattr(model, field, metadata[field])
    model.graph.name = metadata.get("graph_name") or graph.name or "graph"
    if metadata.get("graph_doc_string"):
        model.graph.doc_string = metadata["graph_doc_string"]
    props = metadata.get("metadata_props", {})
    helper.set_model_props(model, {str(key): str(content) for key, content in props.items()})


def own_name(model: ModelProto) -> str:
    """PyTorch calls every graph `main_graph`, but records the class of the exported module."""
    for node in model.graph.node:
        for entry in node.metadata_props:
            outermost = text(entry.value).partition("/")[0]  # Such as ": torchvision.ResNet".
            if entry.key == "namespace" and outermost.startswith(": "):
                return outermost[2:].rpartition(".")[2] or "model"
    return text(model.graph.name) or "model"
