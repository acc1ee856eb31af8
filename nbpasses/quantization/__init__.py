"""`quantize`: narrow a graph's weights and arithmetic, with the error measured and bounded."""

import numbers
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nbpasses.errors import Error, InputError
from nbpasses.ir import Graph
from nbpasses.ir.narrow import ARITHMETICS
from nbpasses.ir.verify import require_graph
from nbpasses.ops import narrow, verify, with_shapes
from nbpasses.ops.carried import carried_by
from nbpasses.ops.emit import unfuse
from nbpasses.ops.storage import unshare
from nbpasses.passes import DEFAULT_PIPELINE
from nbpasses.progress import Progress
from nbpasses.quantization.formats import WITHOUT_SAMPLES, Format
from nbpasses.quantization.measure import ErrorFunction
from nbpasses.quantization.result import Quantized
from nbpasses.quantization.with_samples import Fitting
from nbpasses.quantization.without_samples import narrow_all
from nbpasses.reference.feeds import Feeds, as_run, check_runnable, checked_inputs
from nbpasses.rewrite import DfgPassManager

__all__ = ["Quantized", "quantize"]

DEFAULT_TOLERANCE = 0.01
# These passes change weights, which they can only do exactly while those are float32.
_FOLDING = DEFAULT_PIPELINE[: DEFAULT_PIPELINE.index("fuse_elementwise_pass")]


def quantize(
    graph: Graph,
    samples: Iterable[Feeds] | None = None,
    *,
    tolerance: float | None = None,
    error: ErrorFunction | None = None,
    weights: str | None = None,
    arithmetic: str | None = None,
    progress: bool = True,
) -> Quantized:
    """A copy of the graph with narrow layers, as the `.graph` of a result that displays itself.

    With `samples`, a list of feeds, each layer gets the format that gives the least time and
    footprint with an error within `tolerance` (0.01 by default) on samples that were held out.
    That is the relative L2 norm of the worst output's difference, or the mean over the samples of
    `error(outputs, original_outputs)`.

    With `weights` ("float16", "bfloat16", "int8", "int6" or "int4") every layer gets that format,
    and no error is measured. `arithmetic` ("float32", "bfloat16", "int16" or "int8") replaces
    its own.
    """
    require_graph(graph)
    verify(graph, types=False)
    graph, shown = as_run(graph, {}), Progress(progress)
    with shown:
        if samples is None and tolerance is None and error is None and weights is not None:
            result = narrow_all(_folded(graph), _format(weights, arithmetic), shown, arithmetic)
        elif samples is not None and weights is None and arithmetic is None:
            tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
            _check_limits(tolerance, error)
            check_runnable(graph)
            feeds = _checked_samples(graph, samples)
            result = Fitting(graph, _folded(graph), feeds, error, shown).run(float(tolerance))
        else:
            raise InputError(
                "give either `samples`, with a `tolerance` or an `error` if you wish, "
                "or `weights`, with an `arithmetic` if you wish"
            )
    if result.why_unchanged:
        warnings.warn(f"`{graph.name}`: {result.facts[0]}", stacklevel=2)
        return replace(result, graph=graph.copy())
    return result


def _folded(graph: Graph) -> Graph:
    """Of what later passes may have done, it undoes whatever hides a layer or its input."""
    folded = graph.copy()
    for block in folded.walk():
        unshare(block, {value.storage for value in block.values})
    unfuse(folded)
    narrow.undo(folded)
    DfgPassManager(_FOLDING).transform(folded)
    return folded


def _format(weights: str, arithmetic: str | None) -> Format:
    if not isinstance(weights, str) or weights not in WITHOUT_SAMPLES:
        raise InputError(f"weights must be one of {list(WITHOUT_SAMPLES)}, not {weights!r}")
    format = WITHOUT_SAMPLES[weights]
    allowed = [name for name, codes in ARITHMETICS.items() if weights in codes]
    if arithmetic is not None and arithmetic not in allowed:
        raise InputError(f"{weights} takes an arithmetic out of {allowed}, not {arithmetic!r}")
    return format._replace(arithmetic=arithmetic or format.arithmetic)


def _check_limits(tolerance: object, error: object) -> None:
    if not isinstance(tolerance, numbers.Real) or not 0 <= float(tolerance) < np.inf:
        raise InputError(f"tolerance must be a finite number, 0 or more, not {tolerance!r}")
    if error is not None and not callable(error):
        raise InputError(f"error must be a function of two dicts of outputs, not {error!r}")


def _checked_samples(graph: Graph, samples: Iterable[Feeds]) -> list[Feeds]:
    if isinstance(samples, Mapping | str | np.ndarray) or not isinstance(samples, Iterable):
        raise InputError(
            f"samples must be a list of dicts such as `run` takes, not a {type(samples).__name__}"
        )
    if carried_by(graph):
        raise InputError(
            f"`{graph.name}` has a state: quantise it before `with_state`, on samples that have "
            "the carried inputs too, such as empty caches"
        )
    feeds: list[Feeds] = []
    names, fitting = [value.name for value in graph.inputs], set()
    for index, sample in enumerate(samples):
        try:
            arrays = dict(zip(names, checked_inputs(graph, sample), strict=True))
            for name, array in arrays.items():
                if np.isnan(array).any():
                    raise InputError(f"the input `{name}` holds NaN")
            if (shapes := tuple(array.shape for array in arrays.values())) not in fitting:
                fitting.add(shapes)
                with_shapes(graph, dict(zip(names, shapes, strict=True)))
        except Error as cause:
            raise type(cause)(f"sample {index}: {cause}") from None
        if not isinstance(samples, Sequence):  # A loader may fill one buffer again and again.
            arrays = {name: array.copy() for name, array in arrays.items()}
        feeds.append(arrays)
    if len(feeds) < 2:
        raise InputError(
            f"it takes two samples or more, not {len(feeds)}: half are held out to measure the "
            "error. A few dozen are better; with none, use `weights=`"
        )
    return feeds
