"""The terms of each named model. The empty term is the intercept."""

from freshrank.core.features import AD_FIELDS, BRAND_FIELDS, CATEGORY_FIELDS, USER_FIELDS
from freshrank.core.linear import Term
from freshrank.schemas.tables import PROFILE_FIELDS

_TEXTBOOK: list[Term] = [(), ("slot",), ("price",), *((name,) for name in PROFILE_FIELDS)]
_FULL: list[Term] = [
    (),
    *((name,) for name in (*USER_FIELDS[1:], *CATEGORY_FIELDS, *BRAND_FIELDS, *AD_FIELDS)),
    ("ad_seen",),
    ("pvalue_level", "price"),
    ("spending", "price"),
    ("final_gender_code", "category"),
    ("age_level", "category"),
    ("final_gender_code", "brand"),
    ("category_slow", "brand_slow"),
    ("category_slow", "price"),
]
TERMS = {"full": _FULL, "textbook": _TEXTBOOK}
