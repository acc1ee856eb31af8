"""Compile a graph for a run over the samples."""

import warnings
from collections.abc import Sequence

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Graph
from nbpasses.reference.feeds import Feeds
from nbpasses.runtime.model import Model, compile


def model_for(graph: Graph, samples: Sequence[Feeds]) -> Model:
    """Samples of several sizes get one plan. Left to grow, a model would make three or four."""
    shapes = {name: {np.shape(sample[name]) for sample in samples} for name in samples[0]}
    if all(len(seen) == 1 for seen in shapes.values()):
        return compile(graph, threads=1)
    limits = {
        name: [max(sizes) or None for sizes in zip(*seen, strict=True)]
        for name, seen in shapes.items()
        if len(set(map(len, seen))) == 1
    }
    try:
        with warnings.catch_warnings(action="ignore"):  # That some sizes need their own plans.
            return compile(graph, threads=1, up_to=limits)
    except ShapeError:  # The largest sizes come from different samples, and may not go together.
        return compile(graph, threads=1)
