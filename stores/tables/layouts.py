"""The names that each table's file and columns go by."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from freshrank.schemas import tables
from freshrank.schemas.errors import UserError


@dataclass(frozen=True)
class Layout:
    kind: str
    schema: pa.Schema
    files: tuple[str, ...]
    columns: dict[str, str]  # our name: its other spellings, the preferred first
    required: tuple[tuple[str, ...], ...]  # one column of each group
    unique: str | None = None

    def match(self, header: Sequence[str], chosen: dict[str, str]) -> dict[str, int]:
        """Where each of our columns stands in a header. `chosen` is the user's own mapping."""
        names = [plain(name) for name in header]
        taken = {plain(name) for name in chosen.values()}
        found = {}
        for ours, others in self.columns.items():
            if ours in chosen:
                spellings = [plain(chosen[ours])]
            else:
                spellings = [s for s in map(plain, [*others.split(), ours]) if s not in taken]
            if present := [name for name in spellings if name and name in names]:
                found[ours] = names.index(present[0])
        return found

    def lacking(self, found: dict[str, int], chosen: dict[str, str]) -> list[tuple[str, ...]]:
        groups = [*((ours,) for ours, theirs in chosen.items() if theirs), *self.required]
        return [group for group in groups if not found.keys() & group]

    def resolve(self, header: Sequence[str], chosen: dict[str, str], file: str) -> dict[str, int]:
        """As `match`, but a header that will not do is an error."""
        setting = f"data.{self.kind}"
        if unknown := chosen.keys() - self.columns.keys():
            known = ", ".join(self.columns)
            raise UserError(f"{setting}.columns has no `{min(unknown)}`. It takes: {known}.")
        found = self.match(header, chosen)
        if lacking := self.lacking(found, chosen):
            wanted = " or ".join(f"`{chosen.get(name) or name}`" for name in lacking[0])
            seen = ", ".join(repr(name[:40]) for name in header[:20])
            cure = (
                f"Name yours with --set {setting}.columns.{lacking[0][0]}=NAME, or, if the file "
                f"has no header, list its columns in {setting}.header."
                if self is not NAMES
                else "Its header must be kind,id,name."
            )
            raise MissingColumn(f"{file} has no column for {wanted}; it has {seen}. {cure}")
        names = [plain(name) for name in header]
        for position in found.values():
            if names.count(names[position]) > 1:
                raise UserError(f"{file} has two columns named {header[position]!r}. Rename one.")
        return found


class MissingColumn(UserError):
    """The file may be another of the tables."""


def plain(name: str) -> str:
    """A name without regard to case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


_USER = "user user_id nick uid visitor_id"
_TIME = "time_stamp time event_time ts datetime date"
_AD = "adgroup_id ad ad_id item_id item product_id product sku"
_CATEGORY = "cate cate_id category_id cat_id"
_BRAND = "brand brand_id"

BEHAVIORS = Layout(
    "behaviors",
    tables.BEHAVIORS,
    ("behavior_log", "behaviour_log", "behaviors", "behaviours", "events"),
    {
        "user": _USER,
        "time": _TIME,
        "behavior": "btag behavior behaviour behavior_type behaviour_type event_type event action",
        "category": _CATEGORY,
        "brand": _BRAND,
        "ad": _AD,
    },
    (("user",), ("time",), ("behavior",), ("category", "brand", "ad")),
)
IMPRESSIONS = Layout(
    "impressions",
    tables.IMPRESSIONS,
    ("raw_sample", "impressions"),
    {
        "user": _USER,
        "time": _TIME,
        "ad": _AD,
        "slot": "pid slot slot_id placement",
        "clicked": "clk clicked click is_click",
        "not_clicked": "nonclk noclk",
    },
    (("user",), ("time",), ("ad",), ("clicked", "not_clicked")),
)
ADS = Layout(
    "ads",
    tables.ADS,
    ("ad_feature", "ad_features", "ads", "items", "products"),
    {
        "ad": f"{_AD} id",
        "category": _CATEGORY,
        "brand": _BRAND,
        "campaign": "campaign_id",
        "advertiser": "customer customer_id advertiser_id",
        "price": "",
        "bid": "",
        "title": "title name",
    },
    (("ad",),),
    unique="ad",
)
PROFILES = Layout(
    "profiles",
    tables.PROFILES,
    ("user_profile", "user_profiles", "profiles", "users"),
    {"user": f"{_USER} id"}
    | dict.fromkeys(tables.PROFILE_FIELDS, "")
    | {"final_gender_code": "final_gender_code gender", "age_level": "age_level age_group age"},
    (("user",),),
    unique="user",
)
NAMES = Layout(
    "names",
    tables.NAMES,
    ("names",),
    {"kind": "", "id": "", "name": ""},
    (("kind",), ("id",), ("name",)),
)
LAYOUTS = {layout.kind: layout for layout in (BEHAVIORS, IMPRESSIONS, ADS, PROFILES, NAMES)}
