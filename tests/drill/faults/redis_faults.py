"""Faults of Redis. Those that take a `job` hold until that job has felt them."""

import time
from contextlib import suppress

import psutil
from redis import ResponseError

from freshrank.stores.ledger import totals
from tests.drill.parts import paused
from tests.drill.waiting import Miss, require, wait_for

_HEADROOM = 8 << 20
_FILL_ATTEMPTS = 3
_RESTARTED = ("Starting again", "Rebuilding")


def _listening(rig, job):
    job = job or rig.job
    job.listen()
    return job


def _quote(line):
    return f'the job said "{line.partition("WARNING ")[2][:160]}"'


def _await_fallback(rig, since):
    def fallbacks():
        answers = rig.witness.answers_since(rig.load, since)
        return sum(answer.response.fallback == "state-unavailable" for _, answer in answers)

    return wait_for("a marked fallback", fallbacks, 0.2)


def _replicas(rig, primary):
    port = rig.stack.server(primary).port
    return [n for n, it in rig.redis.items() if it.info("replication").get("master_port") == port]


def kill(rig, rng):
    name, job = rng.choice(rig.primaries()), _listening(rig, None)
    replicas = _replicas(rig, name)
    rig.stack.kill(name)
    evidence = _quote(job.await_words(*_RESTARTED))
    for replica in replicas:
        node = rig.redis[replica]
        wait_for("a failover", lambda it=node: it.info("replication")["role"] == "master")
        rig.await_stream()
        evidence = f"the stream went on with {replica}; {evidence}"
    rig.stack.restart(name)
    return f"killed {name}; {evidence}"


def stall(rig, rng, job=None):
    """Every node stalls, so that no replica can take over before the clients time out."""
    job, pids = _listening(rig, job), rig.stack.pids()
    servers, began = [psutil.Process(pids[name]) for name in rig.redis], time.time()
    with paused(servers):
        said, fallbacks = job.await_words("Timeout"), _await_fallback(rig, began)
    return f"stalled {time.time() - began:.1f} s; {fallbacks} marked fallbacks; {_quote(said)}"


def old_snapshot(rig, rng):
    name, job = rng.choice(rig.primaries()), _listening(rig, None)
    node, dump = rig.redis[name], rig.stack.folder(name) / "dump.rdb"
    wait_for("a snapshot", node.save)
    snapshot, saved = dump.read_bytes(), _events(rig)
    wait_for("events after the snapshot", lambda: _events(rig) > saved + 50)
    later, replicas = _events(rig), _replicas(rig, name)
    for server in (*replicas, name):
        rig.stack.kill(server)
    dump.write_bytes(snapshot)
    rig.stack.restart(name)
    keys = node.info("persistence")["rdb_last_load_keys_loaded"]
    require(keys, "Redis did not load the snapshot")
    for replica in replicas:
        # With its own snapshot, it would claim a history that the primary no longer has.
        (rig.stack.folder(replica) / "dump.rdb").unlink(missing_ok=True)
        rig.stack.restart(replica)
    said = _quote(job.await_words(*_RESTARTED))
    return f"{name} loaded {keys:,} keys from {later - saved} events ago; {said}"


def _events(rig):
    return totals(wait_for("Redis", rig.audit.ledgers))["events"]


def flushall(rig, rng, job=None):
    names, job = rig.primaries(), _listening(rig, job)
    if job is rig.job:
        names = rng.sample(names, rng.randint(1, len(names)))
    keys = sum(rig.redis[name].dbsize() for name in names)
    for name in names:
        rig.redis[name].flushall()
    return f"flushed {keys:,} keys on {len(names)} nodes; {_quote(job.await_words(*_RESTARTED))}"


def flush_scripts(rig, rng):
    nodes = [rig.redis[name] for name in rig.primaries()]
    scripts = sum(node.info("memory")["number_of_cached_scripts"] for node in nodes)
    require(scripts, "Redis had no scripts to flush")
    for node in nodes:
        node.script_flush()
        node.function_flush()
    return f"flushed {scripts} cached scripts"


def maxmemory(rig, rng, job=None):
    name, job = rng.choice(rig.primaries()), _listening(rig, job)
    node = rig.redis[name]
    for _ in range(_FILL_ATTEMPTS):
        before, refused = _refusals(node), 0
        node.config_set("maxmemory", node.info("memory")["used_memory"] + _HEADROOM)
        # The job's own watch is held, or it might stop the query before a task had tried to write.
        # If the fault before this one ends the query meanwhile, no task writes at all.
        with paused(job.family()[:1]), suppress(Miss):
            ballast = _fill(node, rig.audit.keys)
            refused = wait_for("a refusal", lambda old=before: _refusals(node) - old, patience=15)
        try:
            if refused:
                said = _quote(job.await_words("maxmemory"))
                return f"{name} refused {refused} of the tasks' writes; {said}"
        finally:
            node.delete(ballast)
            node.config_set("maxmemory", 0)
        rig.await_stream()
    raise Miss("Redis refused no write")


def _fill(node, keys):
    """One write that starts below the limit may end far above it."""
    for shard in range(keys.shards):
        key = keys.ledger(shard) + b"-ballast"
        with suppress(ResponseError):  # another node has this shard
            node.setrange(key, 2 * _HEADROOM, b"x")
            return key
    raise AssertionError("the node has no shard")


def _refusals(node):
    return node.info("errorstats").get("errorstat_OOM", {"count": 0})["count"]
