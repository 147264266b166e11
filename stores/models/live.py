"""The live model of a long-running process."""

import logging
import threading
import time
import weakref

from freshrank.core.model import Model
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.models.manifest import RefusedVersion
from freshrank.stores.models.store import ModelStore

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.5
_RETRY_SECONDS = 30  # a refused version may have been restored


class LiveModel:
    """Follows the live version on a thread of its own, for as long as this object is in use."""

    def __init__(self, settings: Settings, version: str | None = None, ranks: bool = True) -> None:
        self._store, self._pinned, self._ranks = ModelStore(settings), version, ranks
        self._model: Model | None = None
        self._starting = threading.Lock()
        self._refused, self._retry_at = "", 0.0
        self._warned = ""

    def current(self) -> Model:
        """The same object until another version takes over. Only the first call waits."""
        if self._model is None:
            with self._starting:
                if self._model is None:
                    self._model = self._first()
                    watched = (weakref.ref(self),)
                    threading.Thread(None, _watch, "live-model", watched, daemon=True).start()
        return self._model

    def _first(self) -> Model:
        history, refusals = [self._pinned] if self._pinned else self._store.history(), []
        if not history:
            place = self._store.place
            raise UserError(f"No model is live in {place}. Run `freshrank train DIR` first.")
        for version in history:
            try:
                model = self._store.load(version)
            except RefusedVersion as refusal:
                refusals.append(refusal)
                continue
            if refusals:
                self._refused, self._retry_at = history[0], time.monotonic() + _RETRY_SECONDS
                self._warn(refusals[0], f"Using {version}, which was live before.")
            return model
        raise refusals[0]

    def _follow(self) -> None:
        held, live = self.current().version, None
        try:
            live = self._pinned or self._store.live_version()
            if live == self._refused and time.monotonic() < self._retry_at:
                return
            if live and live != held:
                self._model = self._store.load(live)
                _log.info("Switched from model version %s to %s.", held, live)
            self._refused = self._warned = ""
        except Exception as error:  # whatever went wrong, the old version still serves
            if live and isinstance(error, RefusedVersion):
                self._refused, self._retry_at = live, time.monotonic() + _RETRY_SECONDS
            self._warn(error, f"Keeping {held}.")

    def _warn(self, error: Exception, outcome: str) -> None:
        trouble = f"{type(error).__name__} {self._refused}"
        if trouble != self._warned:
            self._warned = trouble
            _log.warning("%s %s", error, outcome)


def _watch(reference: "weakref.ref[LiveModel]") -> None:
    while live := reference():
        live._follow()
        del live
        time.sleep(_POLL_SECONDS)
