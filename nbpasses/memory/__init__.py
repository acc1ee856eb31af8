"""Memory plans: layouts, loops of bands, offsets in one arena, and the proof that they are safe."""

from nbpasses.memory.packing.offsets import live_bound, pack
from nbpasses.memory.planner import make_plan
from nbpasses.plan.checker import check_plan
from nbpasses.plan.plan import Plan

__all__ = ["Plan", "check_plan", "live_bound", "make_plan", "pack"]
