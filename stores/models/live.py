"""The live model of a long-running process, with the changes to the catalog and the profiles."""

import logging
import threading
import time
import weakref
from typing import Protocol

from msgspec.structs import replace

from freshrank.core.amending import compile_amending
from freshrank.core.model import Model
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.changes.following import Following
from freshrank.stores.models.store import ModelStore
from freshrank.stores.versions import RefusedVersion

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.5
_RETRY_SECONDS = 30  # a refused version may have been restored
# Applying changes copies arrays as long as the catalog. Resting keeps that to a tenth of a core.
_REST_FACTOR, _LONGEST_REST_SECONDS = 9, 5


class Live(Protocol):
    def current(self) -> Model: ...


class LiveModel:
    """Follows the live version, or a given one, for as long as this object is in use.

    Unless it `ranks`, it needs no ranker's runtime. Without `kafka.bootstrap` there are no changes.
    """

    def __init__(self, settings: Settings, version: str | None = None, ranks: bool = True) -> None:
        self._settings, self._store = settings, ModelStore(settings)
        self._pinned, self._ranks = version, ranks
        self._model: Model | None = None
        self._trained: Model
        self._following: Following | None = None
        self._starting = threading.Lock()
        self._refused, self._retry_at, self._amend_at = "", 0.0, 0.0
        self._warned: dict[str, str] = {}

    def current(self) -> Model:
        """The same object until a change or another version comes; a pause reaches it in place.

        Only the first call waits. It fails if Kafka is away, rather than show paused ads.
        """
        if self._model is None:
            with self._starting:
                if self._model is None:
                    self._model = self._start()
                    watched = (weakref.ref(self),)
                    threading.Thread(None, _watch, "live-model", watched, daemon=True).start()
        return self._model

    def _start(self) -> Model:
        self._trained = self._first()
        if not self._settings.kafka.bootstrap:
            return self._trained
        if self._ranks:
            compile_amending(self._trained)
        self._following = Following(self._settings)
        return self._following.amended(self._trained)

    def _first(self) -> Model:
        history, refusals = [self._pinned] if self._pinned else self._store.history(), []
        if not history:
            place = self._store.place
            raise UserError(f"No model is live in {place}. Run `freshrank train DIR` first.")
        for version in history:
            try:
                model = self._store.load(version, self._ranks)
            except RefusedVersion as refusal:
                refusals.append(refusal)
                continue
            if refusals:
                self._refused, self._retry_at = history[0], time.monotonic() + _RETRY_SECONDS
                self._warn("version", refusals[0], f"Using {version}, which was live before.")
            return model
        raise refusals[0]

    def _follow_version(self) -> None:
        held, live = self.current().version, None
        try:
            live = self._pinned or self._store.live_version()
            if live == self._refused and time.monotonic() < self._retry_at:
                return
            if live and live != held:
                trained = self._store.load(live, self._ranks)
                self._model = self._following.amended(trained) if self._following else trained
                self._trained = trained
                _log.info("Switched from model version %s to %s.", held, live)
            self._refused = self._warned["version"] = ""
        except Exception as error:  # whatever went wrong, the old version still serves
            if live and isinstance(error, RefusedVersion):
                self._refused, self._retry_at = live, time.monotonic() + _RETRY_SECONDS
            self._warn("version", error, f"Keeping {held}.")

    def _follow_changes(self) -> None:
        if not self._following or time.monotonic() < self._amend_at:
            return
        started = time.thread_time()
        try:
            if self._following.is_outdated():
                self._following = Following(self._settings)
                _log.warning("The catalog or profiles topic was replaced or cut. Read both anew.")
            self._model = self._following.amended(self._trained)
            self._warned["changes"] = ""
        except Exception as error:  # pauses go on, as they are read on another thread
            self._warn("changes", error, "Going on with the changes applied so far.")
        rest = min(_REST_FACTOR * (time.thread_time() - started), _LONGEST_REST_SECONDS)
        self._amend_at = time.monotonic() + rest

    def _warn(self, about: str, error: Exception, outcome: str) -> None:
        trouble = f"{type(error).__name__} {self._refused}"
        if trouble != self._warned.get(about):
            self._warned[about] = trouble
            _log.warning("%s %s", error, outcome)


def as_trained(settings: Settings, ranks: bool = False) -> LiveModel:
    """Follows the versions alone, for a process that does not need the live changes."""
    return LiveModel(replace(settings, kafka=replace(settings.kafka, bootstrap="")), ranks=ranks)


def _watch(reference: "weakref.ref[LiveModel]") -> None:
    while live := reference():
        live._follow_version()
        live._follow_changes()
        del live
        time.sleep(_POLL_SECONDS)
