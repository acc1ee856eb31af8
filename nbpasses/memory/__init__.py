"""Memory plans: layouts, loops of bands, offsets in one arena, and the proof that they are safe."""

from nbpasses.memory.checker import check_plan
from nbpasses.memory.packing import live_bound, pack
from nbpasses.memory.plan import Plan
from nbpasses.memory.planner import make_plan

__all__ = ["Plan", "check_plan", "live_bound", "make_plan", "pack"]
