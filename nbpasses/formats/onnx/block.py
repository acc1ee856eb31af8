"""Walk a model's graphs and functions, giving each node to its translator."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TypeProto,
    defs,
    helper,
)

from nbpasses.errors import FormatError, GraphError, ShapeError
from nbpasses.formats.limits import check_nesting, check_op_count
from nbpasses.formats.onnx import structure
from nbpasses.formats.onnx.coverage import AHEAD_OF_STANDARD, BY_DEFINITION, NOT_STANDARD
from nbpasses.formats.onnx.emitter import TRANSLATORS, Emitter, Translator, Untranslatable
from nbpasses.formats.onnx.opaque import add_opaque
from nbpasses.formats.onnx.recipe import Recipe, initializers
from nbpasses.formats.onnx.schemas import LAST_OPSET, Schema, schema_of
from nbpasses.formats.onnx.tensors import Declared, ForeignWeight, TensorStore, declared_type, text
from nbpasses.ir import UNKNOWN, Graph, Node, Shape, Source, Value, Weight
from nbpasses.ops import constant
from nbpasses.ops.origin import UNTYPED, Overrides, translated

# A sequence whose length is known while loading is just a list of tensors.
Item = Value | list[Value]
Attributes = Mapping[str, AttributeProto]


class NodeError(FormatError):
    """A fault that has been given its node's name."""


class MisfitError(NodeError):
    """A node that cannot take its operands, which is no fault in a branch that never runs."""


class UntypedResults(Untranslatable):
    """A subgraph's results have no types until these ops in it are registered."""

    def __init__(self, unknown_ops: tuple[str, ...]) -> None:
        super().__init__("its subgraph gives a result of an unsupported op")
        self.unknown_ops = unknown_ops


@dataclass(frozen=True)
class Model:
    proto: ModelProto
    store: TensorStore

    def translate(self, name: str) -> Graph:
        recipe = Recipe(Translation, self.proto, self.store, name)
        return translated(recipe, recipe.defaults, typed=False)


class Translation:
    """What all the blocks of one file share."""

    def __init__(self, proto: ModelProto, store: TensorStore, overrides: Overrides) -> None:
        self.proto, self.store, self.overrides = proto, store, overrides
        self.functions = {
            (structure.domain_of(function.domain), function.name, function.overload): function
            for function in proto.functions
        }
        self.nodes_read = 0
        #: Values of a type that no op computes with, and the name of that type.
        self.foreign: dict[Value, str] = {}
        #: Values that follow from an opaque result whose dtype the file does not give.
        self.guessed: set[Value] = set()
        #: Values that follow from an opaque result, and whose dtype or rank is therefore unknown.
        self.untyped: set[Value] = set()

    def translate(self, name: str, weights: Mapping[str, Weight]) -> Graph:
        proto, opsets = self.proto.graph, _opsets(self.proto)
        if opsets.get("", 1) > defs.onnx_opset_version():
            raise FormatError(
                f"it uses opset {opsets['']}, and the installed `onnx` package knows up to "
                f"{defs.onnx_opset_version()}: upgrade it, or export for an earlier opset"
            )
        structure.check_size(proto, self.functions)
        block = GraphScope(self, Graph(name), {"": 1} | opsets)
        for declared in proto.input:
            if declared.name in weights and text(declared.name) not in self.overrides.fed:
                continue
            kind = declared_type(text(declared.name), declared.type)
            if kind is None:
                raise FormatError(f"its input `{text(declared.name)}` has no type")
            shape = self.overrides.shapes.get(text(declared.name), kind.shape)
            value = block.graph.add_input(text(declared.name), kind.dtype, shape)
            block.define(declared.name, value)
            if kind.foreign:
                self.foreign[value] = kind.foreign
        for declared, item in zip(proto.output, block.run(proto, weights), strict=True):
            if isinstance(item, list):
                node = helper.make_node("SequenceConstruct", [], [declared.name])
                (item,) = add_opaque(block, node, item, {}, "", "a sequence cannot be an output")
            block.graph.set_output(text(declared.name), item)
        return block.graph


def _opsets(owner: ModelProto | FunctionProto) -> dict[str, int]:
    return {structure.domain_of(entry.domain): entry.version for entry in owner.opset_import}


@lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", text(name)).lower()


@dataclass
class GraphScope:
    """The names of one ONNX graph or function call, and the graph that its nodes go to."""

    model: Translation
    graph: Graph
    opsets: Mapping[str, int]
    outer: GraphScope | None = None
    depth: int = 0
    scope: str = ""
    #: Inside a function: the attributes of the call.
    arguments: Attributes = field(default_factory=dict)
    #: Inside the standard's definition of an op: the node that is being expanded.
    expanding: Source | None = None
    names: dict[str, Item | None] = field(default_factory=dict)
    types: dict[str, TypeProto] = field(default_factory=dict)
    #: The names that something reads. Exporters also name optional results that nothing needs.
    needed: set[str] = field(default_factory=set)
    #: For each value of the outer graph that this region reads, the input that stands for it.
    captured: dict[Value, Value] = field(default_factory=dict)

    def nested(self, graph: Graph) -> GraphScope:
        """The block of a subgraph, which goes to a region or is inlined in this block's graph."""
        check_nesting(self.depth + 1)
        return replace(
            self, graph=graph, outer=self, depth=self.depth + 1, names={}, types={}, captured={}
        )

    def define(self, name: str, item: Item | None) -> None:
        if name in self.names:
            raise FormatError(f"it defines `{text(name)}` twice")
        self.names[name] = item

    def lookup(self, name: str) -> Item | None:
        if not name or name in self.names:
            return self.names.get(name)
        if self.outer is None:
            raise FormatError(f"it reads `{text(name)}`, which nothing makes")
        item = self.outer.lookup(name)
        if item is not None and self.graph is not self.outer.graph:
            item = list(map(self.capture, item)) if isinstance(item, list) else self.capture(item)
        self.names[name] = item
        return item

    def capture(self, outer: Value) -> Value:
        """Regions are closed: a constant is repeated in them, and anything else is passed in."""
        if (contents := outer.weight or constant(outer)) is not None:
            return self.add_weight(outer.name, contents)
        if outer not in self.captured:
            inner = self.captured[outer] = self.graph.add_input(
                outer.name, outer.dtype, outer.shape
            )
            self.inherit(inner, outer)
        return self.captured[outer]

    def inherit(self, inner: Value, outer: Value) -> None:
        if outer in self.model.foreign:
            self.model.foreign[inner] = self.model.foreign[outer]
        if outer in self.model.guessed:
            self.model.guessed.add(inner)
        if outer in self.model.untyped:
            self.model.untyped.add(inner)

    def add_weight(self, name: str, weight: Any) -> Value:
        value = self.graph.add_weight(text(name), weight)
        if isinstance(weight, ForeignWeight):
            self.model.foreign[value] = str(weight.foreign)
        return value

    def declared(self, name: str) -> Declared | None:
        """The file's sizes no longer hold once those of an input have been overridden."""
        kind = declared_type(text(name), self.types.get(name, TypeProto()))
        if kind and kind.shape and self.model.overrides.shapes:
            return kind._replace(shape=(UNKNOWN,) * len(kind.shape))
        return kind

    def declared_shape(self, value: Value) -> Shape | None:
        kind = self.declared(value.name)
        return kind.shape if kind else None

    def run(self, proto: GraphProto, weights: Mapping[str, Weight] | None = None) -> list[Item]:
        """Translate a graph whose inputs have been defined, and give its outputs."""
        self.types = {value.name: value.type for value in [*proto.output, *proto.value_info]}
        if weights is None:
            weights = initializers(proto, self.model.store)
        for name, weight in weights.items():
            if name not in self.names:
                self.define(name, self.add_weight(name, weight))
        self._run_nodes(proto.node, [value.name for value in proto.output])
        outputs = [self.lookup(value.name) for value in proto.output]
        if None in outputs:
            raise FormatError("one of its outputs has no name")
        return [item for item in outputs if item is not None]

    def _run_nodes(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> None:
        self.needed = {*outputs, *(name for node in nodes for name in structure.reads(node))}
        self.model.nodes_read += len(nodes)
        check_op_count(self.model.nodes_read)
        scope = ""
        for node in structure.in_order(nodes):
            # An exporter's optimiser adds nodes with no scope; they belong with their neighbours.
            own = structure.scope_of(node)
            scope = scope if own is None else own
            try:
                results = self._results(node, "/".join(filter(None, [self.scope, scope])))
                for name, item in zip(node.output, results, strict=False):
                    if name:
                        self.define(name, item)
            except NodeError:
                raise
            except (FormatError, GraphError, *_MALFORMED) as error:
                name = self.expanding.name if self.expanding else structure.node_name(node)
                op_type = self.expanding.type if self.expanding else text(node.op_type)
                kind = MisfitError if isinstance(error, ShapeError) else NodeError
                raise kind(f"the node `{name}` ({op_type}) is not valid: {error}") from error

    def _results(self, node: NodeProto, scope: str) -> Sequence[Item | None]:
        inputs, attrs = [self.lookup(name) for name in node.input], self._attributes(node)
        values = [
            v for item in inputs if item for v in (item if isinstance(item, list) else [item])
        ]
        guessed = not self.model.guessed.isdisjoint(values)
        untyped = not self.model.untyped.isdisjoint(values)
        last = self.graph.last
        try:
            if function := self.model.functions.get(structure.function_key(node)):
                label = structure.node_name(node).rpartition("/")[2]
                defaults = {default.name: default for default in function.attribute_proto}
                return self._call(
                    function, inputs, defaults | attrs, f"{scope}/{label}".lstrip("/")
                )
            results = self._standard(node, inputs, values, attrs, scope)
        except (Untranslatable, GraphError) as error:
            if self.expanding or not (guessed or isinstance(error, Untranslatable)):
                raise
            self._undo(last)
            reason = str(error) if isinstance(error, Untranslatable) else "its types are unknown"
            opaque = add_opaque(self, node, inputs, attrs, scope, reason)
            if isinstance(error, UntypedResults) or (untyped and self._is_supported(node, values)):
                assert self.graph.last is not None
                self.graph.last.hints[UNTYPED] = getattr(error, "unknown_ops", ())
            return opaque
        fresh = {value for made in self.graph.since(last) for value in made.outputs}
        for name, item in zip(node.output, results, strict=False):
            if name and isinstance(item, Value) and item in fresh and not self.expanding:
                fresh.remove(item)
                self.graph.rename(item, text(name))
            if guessed and isinstance(item, Value):
                self.model.guessed.add(item)
            if untyped and isinstance(item, Value) and (guessed or item.shape is None):
                self.model.untyped.add(item)
        return results

    def _is_supported(self, node: NodeProto, values: Sequence[Value]) -> bool:
        """As far as can be told without its operands' types."""
        if not self.model.foreign.keys().isdisjoint(values):
            return False
        if domain := structure.domain_of(node.domain):
            return f"{domain}.{text(node.op_type)}" in TRANSLATORS
        return node.op_type in TRANSLATORS or node.op_type in BY_DEFINITION

    def _undo(self, last: Node | None) -> None:
        for node in reversed(self.graph.since(last)):
            self.graph.remove(node)

    def _attributes(self, node: NodeProto) -> dict[str, AttributeProto]:
        found = (
            (own.name, self.arguments.get(own.ref_attr_name) if own.ref_attr_name else own)
            for own in node.attribute
        )
        return {name: attribute for name, attribute in found if attribute is not None}

    def _standard(
        self,
        node: NodeProto,
        inputs: list[Any],
        values: list[Value],
        attrs: Attributes,
        scope: str,
    ) -> Sequence[Item | None]:
        opset = self.opsets[""]
        if domain := structure.domain_of(node.domain):
            return self._without_schema(node, f"{domain}.", inputs, values, attrs, scope)
        opset = max(opset, AHEAD_OF_STANDARD.get(node.op_type, 0))
        schema = schema_of(node.op_type, opset)
        if schema is None and node.op_type in NOT_STANDARD:
            return self._without_schema(node, "", inputs, values, attrs, scope)
        if schema is None:
            raise Untranslatable
        schema.check(inputs, len(node.output), attrs)
        if schema.version > LAST_OPSET:
            raise Untranslatable(f"it changed in opset {schema.version}")
        self._refuse_foreign(values, TRANSLATORS.get(node.op_type))
        source = self.expanding or Source("onnx", node.op_type, structure.node_name(node))
        last = self.graph.last
        try:
            emitter = Emitter(self, source, scope, schema.version, node)
            emitter.op_type = node.op_type
            return self._translated(emitter, schema, inputs, attrs)
        except Untranslatable:
            resolved = NodeProto(op_type=node.op_type, input=node.input, output=node.output)
            for name, attribute in attrs.items():
                resolved.attribute.append(attribute)
                resolved.attribute[-1].name = name
            plain = attrs.keys() <= schema.kinds.keys() and list not in map(type, inputs)
            body = schema.body(resolved, opset, inputs) if plain else None
            if body is None:
                raise
        self._undo(last)
        return self._call(body, inputs, {**schema.defaults, **attrs}, scope, source)

    def _refuse_foreign(self, values: list[Value], translator: Translator | None) -> None:
        for value in filter(self.model.foreign.__contains__, values):
            is_nibbles = isinstance(value.weight, ForeignWeight) and value.weight.nibbles
            if not (is_nibbles and translator and translator.takes_nibbles):
                raise Untranslatable(f"it reads {self.model.foreign[value]} values")

    def _without_schema(
        self,
        node: NodeProto,
        prefix: str,
        inputs: list[Any],
        values: list[Value],
        attrs: Attributes,
        scope: str,
    ) -> Sequence[Item | None]:
        """The translator's own signature stands for a schema."""
        source = Source("onnx", text(node.op_type), structure.node_name(node))
        translator = TRANSLATORS.get(prefix + source.type)
        if translator is None or list in map(type, inputs):
            raise Untranslatable
        count = len(inputs)
        while count > translator.most_inputs:
            count -= 1
            if inputs[count] is not None:
                raise Untranslatable(f"it has `{inputs[count].name}` as its input {count}")
        self._refuse_foreign(values, translator)
        options = {_snake_case(name): self.decoded(own, source.name) for name, own in attrs.items()}
        for name in options.keys() - translator.parameters:
            raise Untranslatable(f"it has the attribute `{name}`")
        emitter = Emitter(self, source, scope, 1, node)
        return _wanted(emitter, translator.function(emitter, *inputs[:count], **options))

    def _translated(
        self, emitter: Emitter, schema: Schema, inputs: list[Any], attrs: Attributes
    ) -> Sequence[Item | None]:
        translator = TRANSLATORS.get(emitter.op_type)
        if translator is None:
            raise Untranslatable
        if list in map(type, inputs) and not translator.takes_sequences:
            raise Untranslatable("it reads a sequence")
        options = {}
        for name, attribute in {**schema.defaults, **attrs}.items():
            if _snake_case(name) in translator.parameters and name in schema.kinds:
                options[_snake_case(name)] = self.decoded(attribute, emitter.source.name)
            elif name in attrs and attribute != schema.defaults.get(name):
                raise Untranslatable(f"it has the attribute `{text(name)}`")
        return _wanted(emitter, translator.function(emitter, *inputs, **options))

    def decoded(self, attribute: AttributeProto, owner: str) -> Any:
        """Text as `str`, a list as a tuple, a tensor as a `Weight`."""
        if attribute.type == AttributeProto.TENSOR:
            return self.model.store.weight(attribute.t, owner)
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            return self.model.store.sparse_weight(attribute.sparse_tensor, owner)
        content = helper.get_attribute_value(attribute)
        if isinstance(content, list):
            return tuple(text(entry) if isinstance(entry, bytes) else entry for entry in content)
        return text(content) if isinstance(content, bytes) else content

    def _call(
        self,
        function: FunctionProto,
        inputs: Sequence[Item | None],
        arguments: Attributes,
        scope: str,
        expanding: Source | None = None,
    ) -> list[Item | None]:
        check_nesting(self.depth + 1)
        block = GraphScope(self.model, self.graph, {**self.opsets, **_opsets(function)})
        block.depth, block.scope = self.depth + 1, scope
        block.arguments, block.expanding = arguments, expanding
        block.types = {value.name: value.type for value in function.value_info}
        for index, name in enumerate(function.input):
            block.names[name] = inputs[index] if index < len(inputs) else None
        block._run_nodes(function.node, function.output)
        return [block.names.get(name) for name in function.output]


def _wanted(emitter: Emitter, results: Any) -> Sequence[Item | None]:
    """A translator's results, provided that it gave all that something reads."""
    given = results if isinstance(results, tuple) else (results,)
    for index in filter(emitter.wants, range(len(emitter.outputs))):
        if index >= len(given) or given[index] is None:
            raise Untranslatable(f"it has {len(emitter.outputs)} outputs")
    return given


# What a translator raises on attributes that contradict each other or the inputs.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)
