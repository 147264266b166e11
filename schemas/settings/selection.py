"""What may be shown to a user, and how a list is chosen."""

from typing import Annotated

from msgspec import Meta

from freshrank.schemas.settings.section import Section

# A state remembers 200 impressions, so no higher count could be reached. 0 is no limit.
Impressions = Annotated[int, Meta(ge=0, le=200)]
Span = Annotated[float, Meta(gt=0, le=100_000)]


class FatigueSettings(Section, frozen=True):
    unclicked: Impressions = 3
    rest_hours: Span = 24.0
    ad_cap: Impressions = 10
    campaign_cap: Impressions = 0
    cap_hours: Span = 24.0
    purchase_factor: Annotated[float, Meta(gt=0, le=1)] = 1.0
    purchase_hours: Span = 168.0
    purchase_behavior: str = "buy"


class SelectSettings(Section, frozen=True):
    default_bid: Annotated[float, Meta(ge=0, le=1e12)] = 1.0
    explore_share: Annotated[float, Meta(ge=0, le=1)] = 0.02
    explore_below: Annotated[int, Meta(ge=1, le=2**62)] = 100
