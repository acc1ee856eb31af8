"""What the ONNX standard says about an op at one opset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs, helper

from nbpasses.errors import FormatError
from nbpasses.formats.onnx.tensors import Declared, named_type
from nbpasses.ir import Value

# The translators were written against the standard up to here; a later change to an op is refused.
LAST_OPSET = 29


@dataclass(frozen=True)
class Schema:
    standard: defs.OpSchema
    version: int
    kinds: Mapping[str, int]
    defaults: Mapping[str, AttributeProto]
    required_attributes: frozenset[str]
    required_inputs: tuple[int, ...]

    def check(
        self, inputs: Sequence[object], outputs: int, attrs: Mapping[str, AttributeProto]
    ) -> None:
        standard = self.standard
        if not standard.min_input <= len(inputs) <= standard.max_input:
            raise FormatError(f"it cannot take {len(inputs)} inputs")
        if not standard.min_output <= outputs <= standard.max_output:
            raise FormatError(f"it cannot have {outputs} outputs")
        for index in self.required_inputs:
            if inputs[index] is None:
                raise FormatError(f"its input `{standard.inputs[index].name}` is missing")
        for name in self.required_attributes - attrs.keys():
            raise FormatError(f"its attribute `{name}` is missing")
        for name, attribute in attrs.items():
            if self.kinds.get(name, attribute.type) != attribute.type:
                raise FormatError(f"its attribute `{name}` has the wrong type")

    def result_type(self, index: int, inputs: Sequence[Value | None]) -> Declared | None:
        """The type of a result, without its shape, where the signature alone fixes it."""
        standard = self.standard
        variable = standard.outputs[min(index, len(standard.outputs) - 1)].type_str
        allowed = {c.type_param_str: c.allowed_type_strs for c in standard.type_constraints}
        choices = allowed.get(variable, [variable])
        if all(choice.startswith("seq(") for choice in choices):
            return named_type("sequence")
        if len(choices) == 1:
            return named_type(choices[0].removeprefix("tensor(").removesuffix(")"))
        for formal, value in zip(standard.inputs, inputs, strict=False):
            if formal.type_str == variable and formal.is_homogeneous and value is not None:
                return Declared(value.dtype)
        return None

    def body(
        self, node: NodeProto, opset: int, inputs: Sequence[Value | None]
    ) -> FunctionProto | None:
        """The standard's own definition of the op in terms of others, if it gives one."""
        standard: Any = self.standard
        fixed = standard.function_opset_versions
        versions = fixed or standard.context_dependent_function_opset_versions
        if not versions:
            return None
        version = max((own for own in versions if own <= opset), default=min(versions))
        if fixed:
            return FunctionProto.FromString(standard.get_function_with_opset_version(version))
        types = [_type_proto(value).SerializeToString() for value in inputs]
        try:
            encoded = standard.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        except Exception:  # Each op has its own ways to say that it has no body for this node.
            return None
        return FunctionProto.FromString(encoded) if encoded else None


def _type_proto(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    known = (
        None if value.shape is None else [d if isinstance(d, int) else None for d in value.shape]
    )
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), known)


@lru_cache(maxsize=1024)
def schema_of(op_type: str, opset: int, domain: str = "") -> Schema | None:
    try:
        standard = defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None
    attributes: Mapping[str, Any] = standard.attributes
    single = defs.OpSchema.FormalParameterOption.Single
    defaults = {name: attribute.default_value for name, attribute in attributes.items()}
    return Schema(
        standard,
        standard.since_version,
        {name: int(attribute.type) for name, attribute in attributes.items()},
        {name: default for name, default in defaults.items() if default.type},
        frozenset(name for name, attribute in attributes.items() if attribute.required),
        tuple(index for index, formal in enumerate(standard.inputs) if formal.option == single),
    )
