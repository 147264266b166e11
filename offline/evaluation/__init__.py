"""Tests models on a later period, and draws the reports. The pages need no Spark."""

from freshrank.offline.evaluation.pages import evaluation_page, training_page

__all__ = ["evaluation_page", "training_page"]
