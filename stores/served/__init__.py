"""The `served` topic: each recommended ad with its fields as they were scored."""

from freshrank.stores.served.log import ServedLog

__all__ = ["ServedLog"]
