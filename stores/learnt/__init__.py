"""What online learning has found: its checkpoints, its updates, and a model that follows them."""

from freshrank.stores.learnt.checkpoints import read_arms, read_status
from freshrank.stores.learnt.online import OnlineModel

__all__ = ["OnlineModel", "read_arms", "read_status"]
