"""Offset packing: the planner places buffers by lifetime, not by variable."""

from dataclasses import dataclass
from typing import ClassVar

from nbpasses.ir import Graph
from nbpasses.memory.packing.placement import PACK_OFFSETS
from nbpasses.rewrite import Pass, Record, register_pass


@register_pass
@dataclass(frozen=True)
class OffsetPackingPass(Pass):
    """Pack buffers into one arena, so that any that are never live together can share bytes."""

    runs_in_regions: ClassVar[bool] = False

    def run(self, graph: Graph, record: Record) -> None:
        if not graph.attrs.get(PACK_OFFSETS):
            graph.attrs[PACK_OFFSETS] = True
            record.did(None, "each buffer gets an offset of its own, for as long as it is live")
