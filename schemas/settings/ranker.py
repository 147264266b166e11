"""The rankers other than logistic regression."""

from freshrank.schemas.settings.section import Section


class RankerSettings(Section, frozen=True):
    pass
