"""Every message by its public name, and its JSON Schema."""

from typing import Any

import msgspec
from msgspec import Struct

from freshrank.schemas.changes import AdChange, ProfileChange
from freshrank.schemas.messages import (
    DeadLetter,
    Erasure,
    Event,
    Feedback,
    Request,
    Resent,
    Response,
)

MESSAGES: dict[str, type[Struct]] = {
    "event": Event,
    "feedback": Feedback,
    "request": Request,
    "response": Response,
    "ad-change": AdChange,
    "profile-change": ProfileChange,
    "dead-letter": DeadLetter,
    "resent": Resent,
    "erasure": Erasure,
}


def json_schema(message: str) -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | msgspec.json.schema(MESSAGES[message])
