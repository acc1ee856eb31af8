"""Each network's file, exported on first use."""

import hashlib
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import nbpasses as nbp
from benchmarks import cache, inputs, models
from benchmarks.survey.manifest import NETWORKS, Exported, Stock

ROOT = Path(__file__).parents[2]
_EXPORTERS = ROOT / "benchmarks" / "export"
FILE_NAME = "model.onnx"


def folder_name(name: str) -> str:
    """It changes with the network's definition, so an edit never meets a stale file."""
    network = NETWORKS[name]
    assert isinstance(network, Exported)
    sources = ["survey.py"] + ["modules.py"] * network.is_handwritten
    text = repr(network) + "".join((_EXPORTERS / own).read_text("utf-8") for own in sources)
    return f"survey/{name}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def export_missing(names: Iterable[str]) -> None:
    """In one process, since importing PyTorch takes longer than most exports."""
    exported = [name for name in names if isinstance(NETWORKS[name], Exported)]
    if missing := [name for name in exported if not _folder(name).exists()]:
        command = [sys.executable, "-m", "benchmarks.export.survey", *missing]
        subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, check=True)


def _folder(name: str) -> Path:
    return cache.folder("survey", lambda empty: None).parent / folder_name(name)


def path(name: str, format: str | None = None) -> Path:
    """A name that is not in the manifest is itself a path. Only stock models have other formats."""
    if name not in NETWORKS:
        return Path(name)
    if isinstance(network := NETWORKS[name], Stock):
        return models.path(network.model, format or network.format)
    export_missing([name])
    return _folder(name) / FILE_NAME


def load(name: str) -> tuple[nbp.Graph, inputs.Feed]:
    """The network at its fixed shapes, and seeded inputs."""
    if isinstance(network := NETWORKS.get(name), Stock):
        feed = inputs.make(network.model, network.shape)
        return nbp.load(path(name), shapes=inputs.shapes(feed)), feed
    graph = nbp.load(path(name))
    return graph, nbp.zoo.sample_inputs(graph)
