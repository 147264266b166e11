"""Learns click rates from the impression log."""

from freshrank.offline.ctr.learn import Clicks, learn_clicks
from freshrank.offline.ctr.predict import predictions, validate

__all__ = ["Clicks", "learn_clicks", "predictions", "validate"]
