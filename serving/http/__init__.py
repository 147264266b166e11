"""The HTTP API. To add to it, give `Endpoint`s to `serving/service.py`."""

from freshrank.serving.http.endpoints import Endpoint
from freshrank.serving.http.replies import HttpError, Reply

__all__ = ["Endpoint", "HttpError", "Reply"]
