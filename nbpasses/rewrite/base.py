"""The base classes of passes."""

import inspect
import numbers
import re
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, get_args, get_origin

from nbpasses.errors import PassError
from nbpasses.ir import Graph, Node
from nbpasses.rewrite.record import Argument, Record


@dataclass(frozen=True)
class Pass:
    """A frozen dataclass whose fields are its options. `run` edits a graph in place."""

    #: By default the class's name in snake case: `DeadCodePass` is `dead_code_pass`.
    name: ClassVar[str]
    #: By default the first paragraph of the docstring.
    description: ClassVar[str]
    #: The pass is worth running before the inputs' shapes are known, and again after.
    before_shapes: ClassVar[bool] = False
    #: `run` is called for the graph and then for each region. If False, only for the graph.
    runs_in_regions: ClassVar[bool] = True
    #: The passes that must come earlier in the pipeline.
    requires: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
        if "description" not in vars(cls):
            cls.description = " ".join(inspect.cleandoc(cls.__doc__ or "").split("\n\n")[0].split())

    def __post_init__(self) -> None:
        for option in fields(self):
            given = getattr(self, option.name)
            if isinstance(given, list | set | frozenset):
                given = tuple(given if isinstance(given, list) else sorted(given))
            elif isinstance(given, str) and "tuple[str" in str(option.type):
                given = (given,)
            object.__setattr__(self, option.name, given)
            if given is not option.default and (problem := _misfit(option.type, given)):
                raise PassError(
                    f"the option `{option.name}` of `{self.name}` must be {problem}, not {given!r}"
                )

    def initialize(self, argument: Argument) -> bool | None:
        """Called before any pass runs. Returning False stops the pipeline."""
        return True

    def run(self, graph: Graph, record: Record) -> None:
        raise PassError(f"`{self.name}` must define `run(self, graph, record)`")

    def finalize(self) -> bool | None:
        """Called after every pass has run. Returning False is reported as a failure."""
        return True

    @property
    def options(self) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in fields(self)}

    @property
    def built_in(self) -> bool:
        """Such a pass depends on nothing but its options and the graph, and notes every change."""
        return is_built_in(type(self))


def is_built_in(kind: type[Pass]) -> bool:
    return kind.__module__.startswith("nbpasses.passes.")


def _misfit(annotation: Any, given: Any) -> str | None:
    if get_origin(annotation) is Literal and given not in get_args(annotation):
        return " or ".join(map(repr, get_args(annotation)))
    if annotation is bool and given not in (True, False):
        return "True or False"
    if annotation is int and not hasattr(given, "__index__"):
        return "a whole number"
    if annotation is float and not isinstance(given, numbers.Real):
        return "a number"
    if annotation == tuple[str, ...] and not (
        isinstance(given, Collection) and all(isinstance(name, str) for name in given)
    ):
        return "a list of names"
    return None


@dataclass(frozen=True)
class NodePass(Pass):
    """A pass that looks at one node at a time. Either manager can run it."""

    def run_node(self, node: Node, graph: Graph, record: Record) -> None:
        raise PassError(f"`{self.name}` must define `run_node(self, node, graph, record)`")

    def run(self, graph: Graph, record: Record) -> None:
        for node in graph.nodes:
            if node in graph:
                self.run_node(node, graph, record)
