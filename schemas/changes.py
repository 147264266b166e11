"""Changes to the catalog and to profiles. A field that is left out stays, and null clears it."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from freshrank.schemas.messages import MAX_ID_LENGTH, Id, Version

Amount = Annotated[float, Meta(ge=0, le=1e12)]


class AdChange(Struct, gc=False, forbid_unknown_fields=True):
    """Adds, changes, pauses, resumes or removes one ad."""

    ad: Id
    status: Literal["active", "paused", "removed"] | UnsetType = UNSET
    category: Id | UnsetType | None = UNSET
    brand: Id | UnsetType | None = UNSET
    campaign: Id | UnsetType | None = UNSET
    advertiser: Id | UnsetType | None = UNSET
    price: Amount | UnsetType | None = UNSET
    bid: Amount | UnsetType | None = UNSET
    title: Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | UnsetType | None = UNSET
    v: Version = 1


class ProfileChange(Struct, gc=False, forbid_unknown_fields=True):
    """Sets some of a user's profile fields."""

    user: Id
    fields: Annotated[dict[str, Id | None], Meta(max_length=32)]
    v: Version = 1
