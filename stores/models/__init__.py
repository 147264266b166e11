"""Model versions: immutable, checksummed, and switched while everything runs."""

from freshrank.stores.models.live import Live, LiveModel
from freshrank.stores.models.store import ModelStore, Published
from freshrank.stores.versions import Manifest, RefusedVersion

__all__ = ["Live", "LiveModel", "Manifest", "ModelStore", "Published", "RefusedVersion"]
