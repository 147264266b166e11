"""Both topics followed together, and applied to whichever version is in use."""

import logging
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

import msgspec
from kafka.errors import KafkaError

from freshrank.core.amending import MAX_ADDED, Amender
from freshrank.core.edits import Edits
from freshrank.core.model import Model
from freshrank.schemas.messages import Erasure
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.changes.follower import Follower
from freshrank.stores.changes.parsing import PARSERS
from freshrank.stores.notices import read_notices

_log = logging.getLogger(__name__)
_CHECK_SECONDS = 30


class Following:
    """Has read both topics to their end, and follows them while it is in use. Not thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._followers = settings, list[Follower]()
        self._amender: Amender | None = None
        self._check_at = time.monotonic() + _CHECK_SECONDS
        self._is_away = self._is_full = False
        weakref.finalize(self, _close, self._followers)
        with _reading():
            with kafka.admin(settings) as admin:
                kafka.create_missing(admin, settings, *kafka.FOLLOWED)
                ads, people, erasures = kafka.our_topics(admin, settings, *kafka.FOLLOWED)
            earlier = partial(_erasures, settings, erasures)
            self._followers.append(Follower(settings, ads, PARSERS["catalog"]))
            self._followers.append(Follower(settings, people, PARSERS["profiles"], earlier))

    def edits(self) -> tuple[Edits, Edits]:
        """Of ads, and of profiles."""
        return self._followers[0].edits(), self._followers[1].edits()

    def amended(self, trained: Model) -> Model:
        """The version with all that has been read. The same object while nothing changes."""
        amender, lookup = self._amender, None
        if amender and amender.trained is trained:
            lookup = amender.model.catalog.lookup
        else:
            amender = Amender(trained)
        self._amender = None  # after a failure, start from the trained model again
        model = amender.amend(*self.edits())
        if model.catalog.lookup is not lookup:
            self._followers[0].keep_pausing(model.catalog)
        if amender.left_out and not self._is_full:
            _log.warning("Over %d ads are new. The rest wait for the next training.", MAX_ADDED)
        self._amender, self._is_full = amender, amender.left_out > 0
        return model

    def is_outdated(self) -> bool:
        """Whether a topic was replaced or cut, and must be read anew. Asks Kafka only at times."""
        if time.monotonic() < self._check_at and not any(it.has_failed for it in self._followers):
            return False
        offsets = [follower.offset for follower in self._followers]
        for follower in self._followers:
            follower.has_failed = False
        try:
            with kafka.admin(self._settings) as admin:
                topics = kafka.our_topics(admin, self._settings, *PARSERS)
        except (KafkaError, kafka.KafkaUnavailableError) as error:
            if not self._is_away:
                _log.warning("Going on with the catalog changes read so far: %s", error)
            self._is_away = True
            return False
        finally:
            self._check_at = time.monotonic() + _CHECK_SECONDS
        if self._is_away:
            _log.info("Catalog changes can be read again.")
            self._is_away = False
        return not all(map(Follower.fits, self._followers, topics, offsets))


def ad_edits(settings: Settings) -> Edits:
    """The changes to ads so far, for one look."""
    with _reading():
        with kafka.admin(settings) as admin:
            [topic] = kafka.our_topics(admin, settings, "catalog")
        with closing(Follower(settings, topic, PARSERS["catalog"])) as follower:
            return follower.edits()


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        raise kafka.KafkaUnavailableError(
            f"Cannot read the catalog and profiles topics ({error}), and so cannot tell "
            "which ads are paused. Check that Kafka runs, and lets this user read them."
        ) from error


def _erasures(settings: Settings, topic: kafka.TopicInfo) -> list[bytes]:
    """A version keeps its profiles, so an erasure must outlast its copy among the changes."""
    if not any(topic.end):
        return []
    with closing(kafka.scanner(settings)) as reader:
        users = {it.user_key for _, it in read_notices(reader, topic, Erasure)}
    return [msgspec.json.encode(Erasure(user_key=user, before={})) for user in sorted(users)]


def _close(followers: list[Follower]) -> None:
    for follower in followers:
        follower.close()
