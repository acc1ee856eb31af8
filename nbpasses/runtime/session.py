"""Stands in for the part of the `onnxruntime` package that most programs use."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from threading import Thread
from typing import Any

from nbpasses.errors import InputError
from nbpasses.formats import load
from nbpasses.formats.onnx.declarations import labelled_shape
from nbpasses.formats.onnx.metadata import METADATA
from nbpasses.ir import UNKNOWN, Array, Graph, Value
from nbpasses.ops.origin import origin_of
from nbpasses.reference.feeds import Feeds, as_run, check_runnable
from nbpasses.rewrite.interface.outputs import with_outputs
from nbpasses.runtime.model import compile

CPU = "CPUExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

# Keywords of ONNX Runtime's that only steer its own optimiser and providers.
_IGNORED_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_TYPE_NAMES = {"float32": "float", "float64": "double"}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Any attribute may be set. Only the number of threads is read; 0 is all the cores."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. In `shape`, an open dimension is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def _described(graph: Graph, name: str, value: Value) -> NodeArg:
    kind = _TYPE_NAMES.get(value.dtype.name, value.dtype.name)
    shape = [None if dim == UNKNOWN else dim for dim in labelled_shape(graph, name, value) or ()]
    return NodeArg(name, f"tensor({kind})", shape)


class InferenceSession:
    """ONNX Runtime's session, on a `Model`. Other keywords, such as `budget`, go to `compile`.

    `sess_options` may be ONNX Runtime's own object.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str] | Graph,
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        self.set_providers(providers)
        self._options = SessionOptions() if sess_options is None else sess_options
        if not hasattr(self._options, "intra_op_num_threads"):
            raise InputError(f"sess_options must be a SessionOptions, not {sess_options!r}")
        if "carry" in options:
            raise InputError("a session has no state: use `nbp.compile(graph, carry=...)`")
        self._graph = path_or_bytes if isinstance(path_or_bytes, Graph) else load(path_or_bytes)
        if (outputs := options.pop("outputs", None)) is not None:
            self._graph = with_outputs(self._graph, outputs)
        options = {name: given for name, given in options.items() if name not in _IGNORED_KEYWORDS}
        options.setdefault("threads", max(0, self._options.intra_op_num_threads) or None)
        #: For its footprint, plan and profile.
        self.model = compile(self._graph, **options)
        check_runnable(self.model.graph)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feeds, run_options: Any = None
    ) -> list[Array]:
        """These outputs in this order; with None or an empty list, all of them."""
        outputs = self.model.graph.outputs
        if isinstance(output_names, str):
            raise InputError(f"output_names must be a list, such as [{output_names!r}]")
        for name in output_names or ():
            if name not in outputs:
                raise InputError(f"`{name}` is not an output; the outputs are {', '.join(outputs)}")
        results = self.model.run(input_feed)
        return [results[name] for name in output_names or outputs]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Another thread calls `callback(results, user_data, error)`; `error` is "" on success."""

        def work(feeds: Feeds) -> None:
            try:
                results, message = self.run(output_names, feeds), ""
            except Exception as error:
                results, message = [], str(error) or type(error).__name__
            callback(results, user_data, message)

        Thread(target=work, args=(dict(input_feed),)).start()

    def get_inputs(self) -> list[NodeArg]:
        return [_described(self._graph, value.name, value) for value in self._graph.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_described(self._graph, *output) for output in self._graph.outputs.items()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have defaults."""
        names = origin.defaults if (origin := origin_of(self._graph)) else ()
        inputs = as_run(self._graph, dict.fromkeys(names, 0)).inputs
        return [_described(self._graph, each.name, each) for each in inputs if each.name in names]

    def get_modelmeta(self) -> ModelMetadata:
        found = self._graph.attrs.get(METADATA, {})
        return ModelMetadata(
            producer_name=found.get("producer_name", ""),
            graph_name=found.get("graph_name", self._graph.name),
            graph_description=found.get("graph_doc_string", ""),
            domain=found.get("domain", ""),
            description=found.get("doc_string", ""),
            version=found.get("model_version", 0),
            custom_metadata_map=dict(found.get("metadata_props", {})),
        )

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """As in ONNX Runtime, a provider that is not there gets a warning."""
        for provider in [providers] if isinstance(providers, str) else providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != CPU:
                warnings.warn(f"{name} is not available; nbpasses runs on the CPU", stacklevel=2)

    def disable_fallback(self) -> None:
        """There is only one provider, so there is nothing to fall back to."""

    enable_fallback = disable_fallback
