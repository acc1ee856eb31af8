"""The planner: it chooses loops of bands, what to recompute, and offsets in one arena."""

from nbpasses.memory.packing.offsets import live_bound, pack
from nbpasses.memory.planner import make_plan
from nbpasses.plan.checker import check_plan
from nbpasses.plan.plan import Plan

__all__ = ["Plan", "check_plan", "live_bound", "make_plan", "pack"]
