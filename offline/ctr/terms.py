"""The terms of each named model. The empty term is the intercept."""

from freshrank.core.features import AD_FIELDS, USER_FIELDS
from freshrank.core.linear import Term
from freshrank.schemas.tables import PROFILE_FIELDS


def _history(axis: str) -> list[Term]:
    alone = [(f"{axis}_{name}",) for name in ("fast", "slow", "share", "age", "behaviors")]
    # The user's click rate there: the penalty smooths it, the more so the fewer the rows.
    return [*alone, (f"{axis}_shown", f"{axis}_clicked"), (f"{axis}_clicked",)]


_TEXTBOOK: list[Term] = [(), ("slot",), ("price",), *((name,) for name in PROFILE_FIELDS)]
_FULL: list[Term] = [
    (),
    *((name,) for name in (*USER_FIELDS[1:], *AD_FIELDS, "ad_seen") if name != "spending"),
    *_history("category"),
    *_history("brand"),
    ("pvalue_level", "price"),
    ("spending", "price"),
    ("final_gender_code", "category"),
    ("age_level", "category"),
    ("final_gender_code", "brand"),
    ("category_slow", "brand_slow"),
    ("category_slow", "price"),
]
TERMS = {"full": _FULL, "textbook": _TEXTBOOK}
