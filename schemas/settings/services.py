"""Where Kafka, Redis and Spark are."""

from typing import Annotated, Literal

from msgspec import Meta, field

from freshrank.schemas.settings.section import Count, Section


class KafkaSettings(Section, frozen=True):
    bootstrap: str = ""  # empty: the local stack
    topic_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "freshrank"
    partitions: Count = 2
    replication: int = -1  # the broker's default
    tls: bool = False
    ca_file: str = ""  # PEM; empty: the system's authorities
    cert_file: str = ""  # PEM with the client's certificate and key, for mutual TLS
    sasl_mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = "SCRAM-SHA-512"
    username: str = ""  # set it to use SASL
    password: str = ""

    @property
    def security_protocol(self) -> str:
        return ("SASL_" if self.username else "") + ("SSL" if self.tls else "PLAINTEXT")

    def topic(self, name: str) -> str:
        """The full name of one of our topics, such as `events`."""
        return f"{self.topic_prefix}.{name}"


class RedisSettings(Section, frozen=True):
    url: str = ""  # empty: the local stack
    key_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "freshrank"
    shards: Annotated[int, Meta(ge=1, le=4096)] = 16
    timeout_seconds: Annotated[float, Meta(gt=0)] = 10.0


class SparkSettings(Section, frozen=True):
    master: str = ""  # empty: what spark-submit gave, or else every core of this machine
    driver_memory: str = "3g"
    conf: dict[str, str] = field(default_factory=dict)
