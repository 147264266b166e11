"""Publishes a log to Kafka in event-time order, each row once."""

from freshrank.producers.replay.run import Replayed, replay

__all__ = ["Replayed", "replay"]
