"""Model versions: immutable, checksummed, and switched while everything runs."""

from freshrank.stores.models.live import Live, LiveModel
from freshrank.stores.models.manifest import Manifest, RefusedVersion
from freshrank.stores.models.store import ModelStore, Published

__all__ = ["Live", "LiveModel", "Manifest", "ModelStore", "Published", "RefusedVersion"]
