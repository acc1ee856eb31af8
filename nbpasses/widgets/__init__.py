"""The explorer, and its panes, which are thin views of one `Session`."""

from nbpasses.widgets.explorer import Explorer, explore
from nbpasses.widgets.panes.details import DetailsPane
from nbpasses.widgets.panes.graph import GraphPane
from nbpasses.widgets.panes.growth import GrowthPane
from nbpasses.widgets.panes.memory import MemoryPane
from nbpasses.widgets.panes.passes import PassesPane
from nbpasses.widgets.panes.run import RunPane
from nbpasses.widgets.panes.summary import SummaryPane
from nbpasses.widgets.session import Session

__all__ = [
    "DetailsPane",
    "Explorer",
    "GraphPane",
    "GrowthPane",
    "MemoryPane",
    "PassesPane",
    "RunPane",
    "Session",
    "SummaryPane",
    "explore",
]
