"""Waiting for a condition while servers come and go."""

import time
from contextlib import suppress

import psutil
from kafka.errors import KafkaError

from freshrank.stores.redis_client import REDIS_ERRORS

PATIENCE_SECONDS = 180


class Miss(Exception):
    """A guarantee did not hold, or a fault did not bite."""


def require(condition, problem):
    if not condition:
        raise Miss(problem)


def wait_for(what, probe, every=0.1, patience=PATIENCE_SECONDS):
    """The first true result of `probe`. A server's error, or a thing gone, means "not yet"."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        with suppress(psutil.NoSuchProcess, FileNotFoundError, KafkaError, *REDIS_ERRORS):
            if result := probe():
                return result
        time.sleep(every)
    raise Miss(f"waited {patience} s for {what}")
