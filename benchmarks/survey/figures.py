"""What the survey measures of a plan, and the record that it is compared with."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import nbpasses as nbp
from nbpasses.memory import make_plan
from nbpasses.runtime.compiler import Compiler

RECORD = Path(__file__).with_name("recorded.json")

# These change what must be live. The others clean up, fuse, and work in place, as any runtime does.
_BELOW_THE_BOUND = {
    "recognize_attention_pass",
    "position_bias_pass",
    "group_norm_pass",
    "concat_last_pass",
    "pool_first_pass",
    "subsample_first_pass",
    "scale_last_pass",
    "recompute_pass",
    "forward_recurrence_pass",
    "split_projections_pass",
    "slice_heads_pass",
    "slice_first_pass",
    "turn_images_pass",
    "reorder_pass",
    "concat_in_place_pass",
    "winograd_pass",
    "slice_batch_pass",
    "stream_pass",
    "take_over_pass",
}


def live_bound(graph: nbp.Graph) -> int:
    """The largest sum of live tensors in file order, after fusion and in-place reuse."""
    graph = graph.copy()
    nbp.DfgPassManager(pipeline(without=_BELOW_THE_BOUND)).transform(graph)
    return make_plan(graph).bound_bytes


class Figures(NamedTuple):
    #: Bytes.
    arena: int
    #: Bytes; see `live_bound`.
    bound: int
    steps: int
    #: The cost model's estimate, whose constants are the same on every machine.
    microseconds: int

    @property
    def share(self) -> float:
        return self.arena / self.bound

    def changes_from(self, old: "Figures") -> str:
        return ", ".join(
            f"{field} {before:,} to {after:,} ({after / before - 1:+.1%})"
            for field, before, after in zip(self._fields, old, self, strict=True)
            if before != after
        )


def pipeline(without: Collection[str] = ()) -> list[str]:
    return [name for name in nbp.passes.DEFAULT_PIPELINE if name not in without]


def measure(graph: nbp.Graph, without: Collection[str] = (), bound: int | None = None) -> Figures:
    """Plan for one thread, with no kernels. A `bound` that is known is not computed again."""
    plan = Compiler(graph, pipeline(without), budget=None, threads=1).plan()
    microseconds = round(plan.seconds * 1e6)
    return Figures(plan.arena_bytes, bound or live_bound(graph), len(plan.map.steps), microseconds)


def read_record() -> dict[str, Figures]:
    return {name: Figures(**own) for name, own in json.loads(RECORD.read_text()).items()}


def write_record(record: Mapping[str, Figures]) -> None:
    """One network to a line, so that a diff shows which changed."""
    lines = [f'  "{name}": {json.dumps(own._asdict())}' for name, own in record.items()]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
