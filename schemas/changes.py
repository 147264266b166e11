"""Changes to the catalog and to profiles. A field that is left out stays, and null clears it."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from freshrank.schemas.messages import Id, Version

Amount = Annotated[float, Meta(ge=0, le=1e12)]
ProfileField = Literal[
    "cms_segid",
    "cms_group_id",
    "final_gender_code",
    "age_level",
    "pvalue_level",
    "shopping_level",
    "occupation",
    "new_user_class_level",
]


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
    title: Annotated[str, Meta(max_length=4096)] | UnsetType | None = UNSET
    v: Version = 1


class ProfileChange(Struct, gc=False, forbid_unknown_fields=True):
    """Sets some of a user's profile fields."""

    user: Id
    fields: dict[ProfileField, Id | None]
    v: Version = 1
