"""The topics that change the catalog and the profiles: writing, reading and following them."""

from freshrank.stores.changes.publishing import change_records, publish_changes
from freshrank.stores.changes.reporting import reporting_bad_changes

__all__ = ["change_records", "publish_changes", "reporting_bad_changes"]
