"""Learns, from the behaviour log, how to order a user's categories and brands."""

from freshrank.offline.recall.learning import Recall, learn_recall

__all__ = ["Recall", "learn_recall"]
