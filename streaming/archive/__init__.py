"""Copies events and joined feedback from Kafka to Parquet, each record once."""

from freshrank.streaming.archive.background import archiving
from freshrank.streaming.archive.run import Archiver

__all__ = ["Archiver", "archiving"]
