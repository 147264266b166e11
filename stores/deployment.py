"""Tells a mistyped `kafka.topic_prefix` from a deployment, before topics are created for it."""

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka


class NoDeploymentError(UserError):
    """Kafka has none of our topics under the prefix."""


def require_deployment(settings: Settings) -> None:
    own = settings.kafka
    with kafka.admin(settings) as admin:
        if not set(map(own.topic, kafka.TOPIC_CONFIGS)) & set(admin.list_topics()):
            raise NoDeploymentError(
                f"There is no deployment with the topic prefix {own.topic_prefix!r} at "
                f"{own.bootstrap}, or none that this user may see. Check `kafka.topic_prefix`, or "
                "start `freshrank serve` or `freshrank stream`, which create the topics."
            )
