"""A made-up shop and its users, shaped like Ali_Display_Ad_Click. See docs/simulator.md."""

from freshrank.producers.simulator.dataset import simulate
from freshrank.producers.simulator.history import END, IMPRESSIONS_START, START
from freshrank.producers.simulator.parameters import Manifest, Parameters
from freshrank.producers.simulator.world import BEHAVIORS, SLOTS, Events, World

__all__ = [
    "BEHAVIORS",
    "END",
    "IMPRESSIONS_START",
    "SLOTS",
    "START",
    "Events",
    "Manifest",
    "Parameters",
    "World",
    "simulate",
]
