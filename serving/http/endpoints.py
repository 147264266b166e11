"""An endpoint is declared once: routing, decoding, keys and OpenAPI all read the declaration."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from freshrank.serving.http.replies import Reply

Access = Literal["open", "public", "admin"]  # no key, the API key, the admin key


@dataclass(frozen=True)
class Endpoint:
    """`handler` gets the decoded `takes`, if any, and returns a `Reply` or what becomes JSON.

    A coroutine function runs on the event loop, and must not block. Any other runs on a thread.
    """

    method: Literal["GET", "POST", "DELETE"]
    path: str
    handler: Callable[..., Any]
    access: Access
    summary: str = ""  # an endpoint without one is left out of the API's description
    takes: Any = None  # the type of a POST's body; for other methods, a Struct of parameters
    gives: Any = None  # the type of the JSON reply
    failures: Mapping[int, str] = field(default_factory=dict)  # beyond those that any call has
    verbatim: bool = False  # the handler also gets the body's bytes


def fixed(reply: Reply) -> Callable[[], Awaitable[Reply]]:
    async def give() -> Reply:
        return reply

    return give
