"""A kind of kernel: all that the planner, the checker and the program need to know of it."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

from nbpasses.ir import Node
from nbpasses.ops import attrs_of, flops
from nbpasses.ops.registry import Reaches
from nbpasses.plan.steps import IN_PYTHON, Step
from nbpasses.plan.tensors import Tensor

if TYPE_CHECKING:
    from nbpasses.kernels.launch import Call
    from nbpasses.plan.checker.access import Access
    from nbpasses.program.binder import Binder


#: Tensors, each with whether the kernel can take it in the layout that it has.
Layouts = Iterable[tuple[Tensor, bool]]
#: The bytes of constant arrays. Equal keys are one array in memory.
Held = dict[Hashable, int]


@dataclass_transform(eq_default=False, frozen_default=True)
@dataclass(frozen=True, eq=False)
class _Parameters:
    """Makes each subclass a frozen dataclass, and refuses one that is incomplete."""

    _REQUIRED: ClassVar = ("name", "overreads", "seconds", "reach", "layouts", "launches")

    def __init_subclass__(cls, abstract: bool = False) -> None:
        missing = [
            name
            for name in cls._REQUIRED
            if not hasattr(cls, name) or getattr(getattr(cls, name), "__isabstractmethod__", False)
        ]
        if missing and not abstract:
            listed = ", ".join(f"`{name}`" for name in missing)
            raise TypeError(f"the kind of kernel `{cls.__name__}` does not declare {listed}")
        if inspect.get_annotations(cls):  # Otherwise its base's constructor serves.
            dataclass(frozen=True, eq=False)(cls)


class Kind(_Parameters, ABC, abstract=True):
    """A subclass's fields are the kernel's parameters; each step holds an instance.

    What has a default is safe to leave out: the checker refuses a step that the default does not
    describe. docs/kernels.md has an example.
    """

    #: What `step.kernel` and the displays call it. Several kinds may share a name.
    name: ClassVar[str]
    #: It reads up to `OVERREAD_BYTES` past its first input, which must then lie in the arena.
    overreads: ClassVar[bool]
    #: Its bands are rows of its input, which it sums into one result.
    accumulates: ClassVar[bool] = False
    #: A step may be given any axis that `reach` allows, to stream along with its neighbours.
    any_row_axis: ClassVar[bool] = False
    #: It works on whole lines of the last axis, such as the features of a token.
    works_on_lines: ClassVar[bool] = False
    #: It can run in bands along an axis for which its op declares no reach.
    extends_reach: ClassVar[bool] = False
    #: What the memory map calls its scratch.
    scratch_name: ClassVar[str] = "scratch"

    @classmethod
    def from_op(cls, node: Node, **others: Any) -> Self:
        """The parameters that are not given are the node's attributes of the same names."""
        attrs = attrs_of(node) | others
        return cls(**{field.name: attrs[field.name] for field in fields(cls)})

    @property
    def in_python(self) -> bool:
        return self.name in IN_PYTHON

    # What it costs.

    @abstractmethod
    def seconds(self, step: Step) -> float:
        """The step run in one piece, with its tensors in cache. See `cost.kernel_seconds`."""

    def flops(self, step: Step) -> int:
        return flops(step.node)

    def reread_bytes(self, step: Step) -> int:
        """The weights, or other operands, that each band reads again in full."""
        return 0

    def rows_per_weight(self, step: Step) -> float | None:
        """For a kernel that may wait for its weights from main memory: the rows that use each."""
        return None

    def scratch_bytes(self, step: Step, threads: int) -> int:
        """Its working space in the arena, for all threads together."""
        return 0

    def packed_weights(self, step: Step) -> Held:
        """The constants that it holds while it can run, for the widest vectors."""
        return as_stored(step.inputs)

    # What it reads. The checker holds each step to these, so they must follow from the step's
    # op and tensors, and never from `step.reaches`.

    @abstractmethod
    def reach(self, step: Step, axis: int) -> Reaches | None:
        """The rows of its first inputs that a band along `axis` needs; the rest are needed whole.

        None if it cannot run in bands along that axis. Operands of fused ops are left out.
        """

    @abstractmethod
    def layouts(self, step: Step) -> Layouts:
        """What its vectors require of each tensor's strides. See `contiguous`."""

    @property
    def needs_dense(self) -> bool:
        """Its tensors must not be moved into a section of a concat, which has gaps."""
        return False

    def match(self, access: Access) -> None:
        """Say which views of its op's operands and results the step's tensors are, in order."""
        access.reads(*access.operands)
        access.writes_results()

    def follows_op(self, step: Step) -> bool:
        """Whether the parameters are the op's: by default, its attributes of the same names."""
        names = [field.name for field in fields(self)]
        return not names or self.has_attributes_of(step.node, *names)

    def has_attributes_of(self, node: Node, *names: str) -> bool:
        attrs = attrs_of(node)
        # As text, NaN equals itself.
        return all(
            name in attrs and repr(attrs[name]) == repr(getattr(self, name)) for name in names
        )

    # How it runs.

    @abstractmethod
    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        """The code to call and its arguments. Only this may depend on the processor."""


def as_stored(tensors: Iterable[Tensor]) -> Held:
    """The constants among these, each held whole."""
    buffers = (tensor.buffer for tensor in tensors)
    return {buffer.weight.key: buffer.nbytes for buffer in buffers if buffer.weight is not None}


def contiguous(axis: int, *tensors: Tensor) -> Layouts:
    return ((tensor, tensor.is_contiguous_along(axis)) for tensor in tensors)


def contiguous_or_constant(axis: int, *tensors: Tensor) -> Layouts:
    return ((each, each.is_contiguous_along(axis) or not each.strides[axis]) for each in tensors)
