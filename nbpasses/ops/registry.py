"""Each op is declared once, by decorating its NumPy reference."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, overload

from nbpasses.errors import ShapeError
from nbpasses.ir import Array, Node
from nbpasses.ops.ramps import Table

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Reach:
    """The rows of an operand, along its `axis`, that each row of the result needs.

    Row r needs rows `first[r]` up to, not including, `stop[r]`. Without tables it needs row r.
    """

    axis: int
    first: Table | None = None
    stop: Table | None = None


# One entry for each operand; None where every row of the result may need all of that operand.
Reaches = Sequence[Reach | None]


@dataclass(frozen=True)
class Op:
    """The facts about an op.

    The reference takes operands as positional arrays and attributes as keyword-only parameters,
    whose defaults are the attributes' defaults. The rules take the operands as `Value`s of known
    rank, and every attribute by keyword.
    """

    name: str
    reference: Callable[..., Any]
    #: The result's shape, or a list of them. It raises ShapeError on operands that do not fit.
    shape: Callable[..., Any]
    #: The result's dtype, or a list of them. By default, that of the first operand.
    dtype: Callable[..., Any] | None = None
    #: Arithmetic operations. By default, one for each element of the result.
    flops: Callable[[Node], int] | None = None
    #: Given a node and an axis of its result: `Reaches`, or None if that axis cannot be split.
    reach: Callable[[Node, int], Reaches | None] | None = None
    #: Each element of the result depends on the same element of the broadcast operands.
    elementwise: bool = False
    #: The op takes the rows of its first operand in order, carrying a state between them.
    scans: bool = False
    #: The op has two operands, which may be swapped.
    commutative: bool = False
    #: The element-wise op rounds, so an operand's last digit can change the result by a step.
    jumps: bool = False
    #: Each call may give other numbers, so no pass may fold or merge the op.
    random: bool = False
    #: The operands that the result may be written over, given the same shape and dtype.
    in_place: tuple[int, ...] = ()
    #: The results only re-index the first operand, so they can share its storage with no copy.
    view: bool = False
    #: The result is the first operand's elements in the same order, in another shape.
    reshapes: bool = False
    #: The op only moves elements, so inference can run it on shapes with unknown dimensions.
    moves: bool = False
    #: The attributes in which the shape rule accepts unknown entries.
    symbolic: tuple[str, ...] = ()
    #: The shape rule also accepts operands of unknown rank.
    any_rank: bool = False
    #: The result has the rank of the first operand, even when attributes are unknown.
    keeps_rank: bool = False
    #: On float32, kernels can apply this element-wise op to a result while it is in registers.
    fusible: bool = False
    #: On float32, the op's kernel can apply fusible ops to its result.
    takes_epilogue: bool = False

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.reference)

    @cached_property
    def attributes(self) -> Mapping[str, inspect.Parameter]:
        parameters = self.signature.parameters
        return {name: p for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        return {name: p.default for name, p in self.attributes.items() if p.default is not p.empty}

    def takes_tuple(self, name: str) -> bool:
        return "tuple" in str(self.attributes[name].annotation)

    def attribute_from(self, name: str, array: Array) -> Any:
        """An attribute that came as a tensor: a tuple or a scalar, as the reference declares."""
        entries = tuple(array.ravel().tolist())
        if (
            array.dtype.kind == "f"
            and is_builtin(self)
            and "int" in str(self.attributes[name].annotation)
        ):
            if not all(entry.is_integer() for entry in entries):
                raise ShapeError(f"`{name}` of {self.name} must be whole numbers, not {entries}")
            entries = tuple(int(entry) if isinstance(entry, float) else entry for entry in entries)
        if self.takes_tuple(name):
            return entries
        if len(entries) != 1 and is_builtin(self):
            raise ShapeError(f"`{name}` of {self.name} must be one number, not {len(entries)}")
        return entries[0] if len(entries) == 1 else entries


OPS: dict[str, Op] = {}
#: The built-in ops' names under which a user has ever declared an op.
REPLACED: set[str] = set()


@overload
def register_op(name: Function, /) -> Function: ...
@overload
def register_op(
    name: str | None = None, *, shape: Callable[..., Any] | None = None, **facts: Any
) -> Callable[[Function], Function]: ...
def register_op(name: Any = None, *, shape: Callable[..., Any] | None = None, **facts: Any) -> Any:
    """Declare an op by its reference; see `Op` for the facts. Declaring a name again replaces it.

    Without a shape rule, the result has the shape of the first operand.
    """
    if callable(name):
        return register_op()(name)

    def declare(reference: Function) -> Function:
        op_name = name or reference.__name__
        if (old := OPS.get(op_name)) and is_builtin(old):
            REPLACED.add(op_name)
        OPS[op_name] = Op(op_name, reference, shape or _first_shape, **facts)
        return reference

    return declare


def _first_shape(first: Any, *others: Any, **attrs: Any) -> Any:
    return first.shape


def op_of(node: Node) -> Op | None:
    """None for an opaque node: one that a reader met and has no translation for."""
    return OPS.get(node.op)


def is_builtin(op: Op) -> bool:
    """False for a user's op, also one that replaces ours: our kernels do not compute it."""
    return str(op.reference.__module__).startswith("nbpasses.")
