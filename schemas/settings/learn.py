"""Online learning."""

from typing import Annotated

from msgspec import Meta

from freshrank.schemas.settings.section import Section

_Room = Annotated[int, Meta(ge=10_000, le=1_000_000_000)]
_Seconds = Annotated[float, Meta(ge=0.1, le=3600)]


class LearnSettings(Section, frozen=True):
    enabled: bool = True  # log what is served, learn from it, and count ads' clicks
    serve: bool = True  # workers use the online weights; without it, only the live ad counts
    rate: Annotated[float, Meta(ge=0, le=2)] = 1.0
    memory: _Room = 500_000  # after this many more examples, one weighs half
    held_items: _Room = 2_000_000  # served, and waiting for feedback
    held_impressions: _Room = 1_000_000  # waiting for a click
    publish_seconds: _Seconds = 2.0
