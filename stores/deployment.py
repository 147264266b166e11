"""Tells a mistyped `kafka.topic_prefix` from a deployment, before topics are created for it."""

import difflib
import logging
from collections.abc import Sequence
from typing import Any

from kafka.errors import KafkaError

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka

_log = logging.getLogger(__name__)
_LIKENESS = 0.8
_CURE = "start `freshrank serve` or `freshrank stream`, which create the topics."


class NoDeploymentError(UserError):
    """Kafka has none of our topics under the prefix."""


class MissingTopicError(UserError):
    """The deployment lacks a topic, which the caller is not to create."""


def require_deployment(
    settings: Settings, topics: Sequence[str] = (), may_begin: bool = False
) -> None:
    """Refuses a prefix that has no topic at all, or lacks one of `topics`.

    A caller who `may_begin` a deployment gets one, unless the prefix is nearly that of another.
    """
    own = settings.kafka
    try:
        with kafka.admin(settings) as admin:
            missing = kafka.missing_topics(admin, settings)
            if len(missing) == len(kafka.TOPIC_CONFIGS):
                _begin_or_refuse(admin, settings, may_begin)
            elif lacking := [own.topic(name) for name in topics if name in missing]:
                raise MissingTopicError(
                    f"Kafka has no topic {', '.join(lacking)} that this user may see. "
                    f"Check the user's rights, or {_CURE}"
                )
    except KafkaError as error:
        raise kafka.KafkaUnavailableError(
            f"Kafka at {own.bootstrap} would not describe the topics ({error}). Check that it runs."
        ) from error


def _begin_or_refuse(admin: Any, settings: Settings, may_begin: bool) -> None:
    own, ending = settings.kafka, ".dead-letters"
    others = [it.removesuffix(ending) for it in admin.list_topics() if it.endswith(ending)]
    alike = difflib.get_close_matches(own.topic_prefix, others, 1, _LIKENESS)
    if alike or not may_begin:
        hint = f"Did you mean {alike[0]!r}? " if alike else ""
        raise NoDeploymentError(
            f"There is no deployment with the topic prefix {own.topic_prefix!r} at "
            f"{own.bootstrap}, or none that this user may see. {hint}"
            f"Check `kafka.topic_prefix`, or {_CURE}"
        )
    _log.info("Creating the topics of a new deployment, with the prefix %r.", own.topic_prefix)
    kafka.create_missing(admin, settings)
