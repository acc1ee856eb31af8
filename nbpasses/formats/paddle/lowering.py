"""How one of our nodes becomes Paddle ops, which a lowering writes with `put`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbpasses.formats.lowering import BaseLowering, Rules
from nbpasses.formats.spelled_out import SPELLED_OUT
from nbpasses.ir import Value

Operands = Value | Sequence[Value] | None


@dataclass
class Step:
    """A Paddle op on values that may not have names yet."""

    type: str
    inputs: dict[str, list[Value]]
    outputs: dict[str, list[Value]]
    attrs: Mapping[str, Any] = field(default_factory=dict)


LOWERINGS = Rules(SPELLED_OUT)
writes = LOWERINGS.writes


class Lowering(BaseLowering):
    """Collects in `steps` the Paddle ops for one node."""

    format_name, rules = "Paddle", LOWERINGS

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []

    def private(self, value: Value) -> Value:
        """A variable of its own for a weight that Paddle's folding passes rewrite in place."""
        return self.derived(value, value.dims, np.asarray) if value.weight else value

    def put(
        self,
        kind: str,
        attrs: Mapping[str, Any] | None = None,
        outputs: str | Mapping[str, Operands] = "Out",
        /,
        **inputs: Operands,
    ) -> Value:
        """Write a Paddle op, and give its first result.

        `outputs` may be just the slots' names: the first then has the type of the node's result.
        """
        if isinstance(outputs, str):
            first, *unused = outputs.split()
            result = self.like(self.node.output)
            outputs = {first: result} | {slot: self.fresh(result.dtype, None) for slot in unused}
        step = Step(kind, _listed(inputs), _listed(outputs), attrs or {})
        self.steps.append(step)
        return next(iter(step.outputs.values()))[0]


def _listed(slots: Mapping[str, Operands]) -> dict[str, list[Value]]:
    return {
        slot: [given] if isinstance(given, Value) else list(given)
        for slot, given in slots.items()
        if given is not None
    }
