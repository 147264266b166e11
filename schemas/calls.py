"""What only HTTP carries, and the limits of one call."""

import secrets
from typing import Annotated

from msgspec import Meta, Struct, field

from freshrank.schemas.messages import MAX_ITEMS, Id, Limit, Request

MAX_BODY_BYTES = 1_000_000  # so that a body fits one Kafka record of the default size
MAX_REQUESTS = 100
MAX_MESSAGES = 1000


def new_id() -> str:
    return secrets.token_hex(16)


class Ask(Request, kw_only=True):
    """A request whose id the worker makes up, if it has none."""

    id: Annotated[Id, Meta(description="Comes back in the response.")] = field(
        default_factory=new_id
    )


class Rerank(Ask, kw_only=True):
    """Asks for the order of the given ads."""

    candidates: Annotated[list[Id], Meta(min_length=1, max_length=MAX_ITEMS)]
    n: Limit = MAX_ITEMS


class RecommendQuery(Struct, gc=False, forbid_unknown_fields=True):
    user: Id
    n: Limit = 10
    slot: Annotated[Id, Meta(description="Where the ads will be shown.")] | None = None


class UserQuery(Struct, gc=False, forbid_unknown_fields=True):
    user: Id


class Accepted(Struct):
    """Kafka has every message of the call."""

    accepted: Annotated[int, Meta(description="How many there were.")]


class Forgotten(Struct):
    """All that the user did until now is erased."""

    user: Id
    forgotten: bool


class Problem(Struct):
    """Why a call failed."""

    error: str
