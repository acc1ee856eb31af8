"""Varied networks whose plans are recorded, so that no change to the planner goes unseen."""

from benchmarks.survey.figures import live_bound

__all__ = ["live_bound"]
