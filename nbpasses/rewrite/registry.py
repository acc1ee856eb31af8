"""Passes by name, and the ways in which a pipeline may spell one."""

import dataclasses
import difflib
import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, TypeAlias, TypeVar, overload

from nbpasses.errors import PassError
from nbpasses.ir import Graph, Node
from nbpasses.rewrite.base import NodePass, Pass
from nbpasses.rewrite.record import Record

PassLike: TypeAlias = str | Pass | Callable[..., Any] | tuple[Any, Mapping[str, Any]]
Definition = TypeVar("Definition", bound=Callable[..., Any])

PASSES: dict[str, type[Pass]] = {}
#: The default pipeline, which `nbpasses.passes` fills in.
DEFAULTS: list[str] = []
_HANDED = ("node", "graph", "record")


@overload
def register_pass(definition: Definition, /) -> Definition: ...
@overload
def register_pass(
    definition: str | None = None, /, *, name: str | None = None
) -> Callable[[Definition], Definition]: ...
def register_pass(definition: Any = None, /, *, name: str | None = None) -> Any:
    """Register a `Pass` subclass or a function. Registering a name again replaces it.

    A function takes `(graph)` or `(graph, record)`; one whose first parameter is called `node` is
    a node pass and may go on with `graph` and `record`. Other parameters are its options.
    """
    if definition is None or isinstance(definition, str):
        return lambda decorated: register_pass(decorated, name=definition or name)
    kind = class_of(definition)
    kind.name = name or kind.name
    PASSES[kind.name] = kind
    return definition


def make_pass(entry: PassLike, /, **options: Any) -> Pass:
    """The pass for a name, a class, a function, a pass, or a pair of one of them and options."""
    if isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[1], Mapping):
        entry, options = entry[0], {**entry[1], **options}
    if isinstance(entry, Pass):
        if not options:
            return entry
        options = entry.options | options
        entry = type(entry)
    kind = _named(entry) if isinstance(entry, str) else class_of(entry)
    _check_option_names(kind, options)
    try:
        return kind(**options)
    except (TypeError, ValueError) as error:  # From a user's own `__post_init__`.
        raise PassError(f"`{kind.name}` cannot take the options {options}: {error}") from error


def _check_option_names(kind: type[Pass], options: Mapping[str, Any]) -> None:
    known = [option.name for option in dataclasses.fields(kind) if option.init]
    for name in (name for name in options if name not in known):
        listed = ", ".join(known) or "none"
        raise PassError(f"`{kind.name}` has no option `{name}`; its options are: {listed}")
    for name in lacking_options(kind, options):
        raise PassError(f"`{kind.name}` needs a value for its option `{name}`")


def lacking_options(kind: type[Pass], options: Mapping[str, Any]) -> list[str]:
    """The required options that are not among `options`."""
    absent = (
        option for option in dataclasses.fields(kind) if option.init and option.name not in options
    )
    return [
        option.name
        for option in absent
        if option.default is option.default_factory is dataclasses.MISSING
    ]


def _named(name: str) -> type[Pass]:
    if name not in PASSES:
        close = difflib.get_close_matches(name, PASSES, n=1)
        hint = f"did you mean `{close[0]}`? " if close else ""
        raise PassError(f"there is no pass `{name}`: {hint}The passes are {', '.join(PASSES)}")
    return PASSES[name]


def class_of(definition: Any) -> type[Pass]:
    if isinstance(definition, type) and issubclass(definition, Pass):
        if "__dataclass_fields__" not in vars(definition):
            dataclasses.dataclass(frozen=True)(definition)
        return definition
    if isinstance(definition, type) or not callable(definition):
        raise PassError(f"{definition!r} is not a pass: give a name, a `Pass` or a function")
    kind = getattr(definition, "_pass_class", None)
    if kind is None or kind.function is not definition:
        kind = _wrap(definition)
        if inspect.isfunction(definition):
            vars(definition)["_pass_class"] = kind
    return kind


class _FunctionPass(Pass):
    function: ClassVar[Callable[..., Any]]
    arity: ClassVar[int]

    def call(self, *arguments: Any) -> Any:
        return type(self).function(*arguments[: self.arity], **self.options)

    def __reduce__(self) -> tuple[Any, ...]:
        return make_pass, ((type(self).function, self.options),)


class _GraphFunction(_FunctionPass):
    def run(self, graph: Graph, record: Record) -> None:
        returned = self.call(graph, record)
        if isinstance(returned, Graph) and returned is not graph:
            raise PassError(
                f"`{self.name}` returned a new graph: edit the one it is given, which is a copy"
            )


class _NodeFunction(_FunctionPass, NodePass):
    def run_node(self, node: Node, graph: Graph, record: Record) -> None:
        self.call(node, graph, record)


def _wrap(function: Callable[..., Any]) -> type[Any]:
    parameters = inspect.signature(function).parameters.values()
    positional = [p.name for p in parameters if not _is_option(p) and p.kind < p.VAR_POSITIONAL]
    name = getattr(function, "__name__", type(function).__name__)
    on_nodes = positional[:1] == ["node"]
    if not 1 <= len(positional) <= 2 + on_nodes:
        raise PassError(
            f"`{name}` must take (graph), (graph, record) or (node, graph, record), "
            "then options with defaults"
        )
    options = [_field(p) for p in parameters if _is_option(p)]
    namespace = {"name": name, "__doc__": function.__doc__, "arity": len(positional)}
    namespace |= {"function": staticmethod(function), "__module__": str(function.__module__)}
    base = _NodeFunction if on_nodes else _GraphFunction
    return dataclasses.make_dataclass(
        name, options, bases=(base,), namespace=namespace, frozen=True, kw_only=True
    )


def _is_option(parameter: inspect.Parameter) -> bool:
    if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
        return parameter.default is not parameter.empty and parameter.name not in _HANDED
    return parameter.kind is parameter.KEYWORD_ONLY


def _field(parameter: inspect.Parameter) -> Any:
    default, annotation = parameter.default, parameter.annotation
    if default is parameter.empty:
        return parameter.name, annotation
    if annotation is parameter.empty:
        annotation = type(default).__name__  # a hint for widgets, which is not enforced
    if isinstance(default, list):
        default = tuple(default)
    if not isinstance(default, Hashable):  # Dataclasses take no dict or array as a plain default.
        return parameter.name, annotation, dataclasses.field(default_factory=lambda: default)
    return parameter.name, annotation, default
