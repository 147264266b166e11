"""Connections to Redis or Valkey: one server or a cluster, found out by asking."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings

Client = Any  # redis.Redis or redis.RedisCluster
REDIS_ERRORS = (redis.RedisError, RedisClusterException)
_HOSTS = re.compile(r"(rediss?://(?:[^/?]*@)?)([^/?]*)(.*)", re.DOTALL)


class RedisUnavailableError(UserError):
    """Redis did not answer, or would not let us in."""


def connect(settings: Settings, timeout: float | None = None, pooled: bool = True) -> Client:
    """The URL may list several nodes of a cluster, so that it outlives any one of them.

    One thread's client need not be `pooled`, which spares each command the pool's checks.
    """
    url, timeout = settings.redis.url, timeout or settings.redis.timeout_seconds
    if parts := _HOSTS.fullmatch(url):
        *others, url = (parts[1] + host + parts[3] for host in parts[2].split(","))
        for other in others:
            with suppress(RedisUnavailableError):
                return _connect(other, timeout, pooled)
    return _connect(url, timeout, pooled)


def _connect(url: str, timeout: float, pooled: bool) -> Client:
    options: dict[str, Any] = {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "socket_read_size": 1 << 20,
        "protocol": 2,
    }
    try:
        # Callers decide what is safe to repeat, and how long an answer can wait.
        client = redis.Redis.from_url(
            url, retry=Retry(NoBackoff(), 0), single_connection_client=not pooled, **options
        )
        if not client.info("cluster").get("cluster_enabled"):
            return client
        client.close()
        return redis.RedisCluster.from_url(url, retry=Retry(NoBackoff(), 1), **options)
    except ValueError:
        raise UserError("`redis.url` must look like redis://host:6379 or rediss://...") from None
    except REDIS_ERRORS as error:
        address = urlsplit(url).netloc.rpartition("@")[2]
        raise RedisUnavailableError(
            f"Cannot connect to Redis at {address} ({error}). Check that it runs, and `redis.url`."
        ) from error


def get_many(client: Client, keys: list[bytes]) -> list[bytes | None]:
    fetch = client.mget_nonatomic if isinstance(client, redis.RedisCluster) else client.mget
    return list(fetch(keys)) if keys else []


def primaries(client: Client) -> list[Client]:
    """A plain client for each server that takes writes."""
    if isinstance(client, redis.RedisCluster):
        nodes = client.get_primaries()  # type: ignore[no-untyped-call]
        return [client.get_redis_connection(node) for node in nodes]
    return [client]
