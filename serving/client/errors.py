"""How a call of the client fails."""

from collections.abc import Sequence
from typing import Any

from freshrank.schemas.errors import UserError


class ClientError(UserError):
    """`undelivered` holds the events or feedback that Kafka is not known to have."""

    undelivered: Sequence[Any] = ()


class RefusedError(ClientError):
    """The call is at fault, and would fail again."""


class UnavailableError(ClientError):
    """No answer came in time, or a server is away. Ask again, or send `undelivered` again."""
