"""Whether Redis answers, and can be trusted with the users' states."""

from collections.abc import Iterator
from contextlib import closing

from redis import ResponseError

from freshrank.deploy.doctor.finding import Finding
from freshrank.schemas.settings import Settings
from freshrank.stores.redis_client import Client, connect, primaries

_OLDEST_VERSION = 7  # the first whose scripts take flags
_CROWDED, _FULL = 0.8, 0.98
_BY_WEIGHT = ("ok", "warn", "fail")


def check_redis(settings: Settings) -> Iterator[Finding]:
    """Of a cluster's primaries, each check names the worst."""
    with closing(connect(settings)) as client:
        by_server = [list(_check_server(server)) for server in primaries(client)]
    for findings in zip(*by_server, strict=True):
        yield max(findings, key=lambda finding: _BY_WEIGHT.index(finding.status))


def _check_server(server: Client) -> Iterator[Finding]:
    info, place = server.info(), server.get_connection_kwargs()
    name = f"{place['host']}:{place['port']}" if "host" in place else place["path"]
    version = str(info["redis_version"])
    if int(version.partition(".")[0]) >= _OLDEST_VERSION:
        yield Finding("redis", "ok", f"{name} answers, as version {version}.")
    else:
        cure = f"Use Redis {_OLDEST_VERSION} or later, or Valkey."
        yield Finding("redis", "fail", f"{name} has version {version}, which is too old.", cure)
    limit = info.get("maxmemory", 0)
    yield _eviction(name, info["maxmemory_policy"], limit)
    yield _memory(name, info["used_memory"], limit or info.get("total_system_memory", 0))
    yield _persistence(name, server, info)


def _eviction(name: str, policy: str, limit: int) -> Finding:
    if policy == "noeviction":
        return Finding("eviction", "ok", "Redis evicts nothing.")
    return Finding(
        "eviction",
        "fail" if limit else "warn",
        f"{name} has maxmemory-policy {policy}, so at a memory limit it drops users unnoticed.",
        "Run `CONFIG SET maxmemory-policy noeviction`, and put that in its configuration.",
    )


def _memory(name: str, used: int, room: int) -> Finding:
    detail = f"{name} uses {used / 1e6:,.0f} MB" + (f" of {room / 1e6:,.0f} MB." if room else ".")
    if not room or used < _CROWDED * room:
        return Finding("memory", "ok", detail)
    cure = "Raise maxmemory, add memory or nodes, or lower `stream.idle_days`."
    return Finding("memory", "warn" if used < _FULL * room else "fail", detail, cure)


def _persistence(name: str, server: Client, info: dict[str, object]) -> Finding:
    if "err" in (info.get("rdb_last_bgsave_status"), info.get("aof_last_write_status")):
        cure = "Free its disk, and read its log."
        return Finding("persistence", "fail", f"{name} could not write to its disk.", cure)
    try:
        saves = info.get("aof_enabled") or server.config_get("save").get("save")
    except ResponseError:  # hosted servers forbid CONFIG
        cure = "Check with its provider that snapshots are on."
        return Finding("persistence", "warn", f"{name} will not say whether it saves.", cure)
    if saves:
        return Finding("persistence", "ok", "Redis saves to disk.")
    return Finding(
        "persistence",
        "warn",
        f"{name} saves nothing. A restart means a rebuild, without the events that Kafka dropped.",
        'Run `CONFIG SET save "300 1"`, and put that in its configuration.',
    )
