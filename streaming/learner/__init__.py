"""Online learning: one sequential loop over `served` and `feedback`. See docs/learning.md."""

from freshrank.streaming.learner.job import learning, run

__all__ = ["learning", "run"]
