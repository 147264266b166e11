"""Faults of the job, its executors and checkpoint, the workers and the replay."""

import re
import shutil
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle

import psutil

from tests.drill.audit import Audit
from tests.drill.faults import redis_faults
from tests.drill.parts import family, paused, python_workers
from tests.drill.waiting import require, wait_for

_READS = ("hgetall", "mget")
_BATCHES = 5
_UNDER_CATCH_UP = cycle([redis_faults.stall, redis_faults.maxmemory, redis_faults.flushall])


def kill_driver(rig, rng):
    orphans = rig.job.family()[1:]
    rig.job.crash()
    rig.job.start()
    return f"killed the driver, and left its {len(orphans)} descendants to end by themselves"


def kill_executor(rig, rng):
    """Local Spark has no executor but the driver, so there the victim is a Python worker."""

    def kill():
        for worker in rng.sample(busy := _busy(rig), len(busy)):
            (worker.parent().parent() if rig.cluster else worker).kill()
            return True

    wait_for("a task", kill)
    return f"killed {'an executor' if rig.cluster else 'a Python worker'} that wrote to Redis"


def _busy(rig):
    return [worker for worker in rig.python_workers() if _redis_ports(rig, worker)]


def _redis_ports(rig, worker):
    """The local ports of a process's connections to Redis."""
    servers = {server.port for server in rig.stack.layout().of("redis")}
    with suppress(psutil.Error):
        return {
            it.laddr.port
            for it in worker.net_connections()
            if it.raddr and it.raddr.port in servers
        }
    return set()


def pause_executor(rig, rng):
    """Stops a task between its read and its write, so that it wakes with a stale write in hand."""
    nodes = [rig.redis[name] for name in rig.primaries()]
    worker = wait_for("a task that has read", lambda: _catch_after_read(rig, nodes, rng), 0)
    ports = _redis_ports(rig, worker)
    with paused(family(worker.parent().ppid())):
        # The batch cannot end without this task, so new events prove that another has done it.
        began, ended = time.time(), rig.await_stream()
        with _monitors(nodes) as heard:
            worker.resume()
            scripts = wait_for("the woken task to write", lambda: _scripts(heard(), ports))
    require(not any(scripts), "the woken task's write went through")
    return f"retried after {ended - began:.0f} s; Redis refused all {len(scripts)} woken writes"


def _catch_after_read(rig, nodes, rng):
    for worker in _busy(rig):
        ports = _redis_ports(rig, worker)
        for _ in range(100):
            time.sleep(rng.uniform(0, 0.01))
            worker.suspend()
            wait_for("the signal to land", lambda it=worker: it.status() == "stopped", 0.001)
            clients = [client for node in nodes for client in node.client_list()]
            last = [it["cmd"] for it in clients if int(it["addr"].rpartition(":")[2]) in ports]
            if len(last) == len(nodes) and all(command in _READS for command in last):
                return worker
            worker.resume()
    return None


@contextmanager
def _monitors(nodes):
    """Yields a function that gives each node's commands so far, as (client, command)."""
    with ExitStack() as stack:
        lines = {stack.enter_context(node.monitor()).connection: [] for node in nodes}

        def heard():
            deadline = time.monotonic() + 1
            while time.monotonic() < deadline:
                for connection, own in lines.items():
                    while connection.can_read(0.01):
                        found = re.search(rb'\[0 (\S+)\] "(\w+)"', connection.read_response())
                        own.append((found[1].decode(), found[2].decode().upper()))
            return lines.values()

        yield heard


def _scripts(nodes, ports):
    """For each script that came from the ports, whether it changed anything."""
    wrote = []
    for commands in nodes:
        ours = False
        for client, command in commands:
            if client != "lua":
                ours = int(client.rpartition(":")[2]) in ports and "EVAL" in command
                wrote += [False] * ours
            elif ours and command not in ("HMGET", "HGET", "GETRANGE"):
                wrote[-1] = True
    return wrote


def kill_worker(rig, rng):
    worker = rng.choice(rig.workers)
    worker.await_words("Serving")
    worker.crash()
    worker.start()
    return f"killed {worker.name}, a member of the group"


def kill_replay(rig, rng):
    require(rig.replay.runs, "the replay had ended before it could be killed")
    rig.replay.crash()
    rig.restart_replay()
    return f"killed after {len(rig.witness.replayed_at):,} of {len(rig.log):,} events"


def delete_checkpoint(rig, rng):
    folder = wait_for("a commit", lambda: rig.commits(rig.job))[0].parents[1]
    files = sum(len(list(log.glob("*"))) for log in (folder / "offsets", folder / "commits"))
    shutil.rmtree(folder, ignore_errors=True)
    return f"deleted the running query's checkpoint, with {files} offset and commit files"


def delete_commit(rig, rng):
    def delete():
        for last in rig.commits(rig.job)[-1:]:
            last.unlink()
            return f"deleted the commit of batch {last.name}"

    return wait_for("a commit", delete)


def second_job(rig, rng):
    second = rig.new_job(f"second-{rng.getrandbits(24)}").start()
    try:
        wait_for("the second job's batches", lambda: _batches(rig, second) >= _BATCHES, 0.3)
    finally:
        second.stop()
    return f"the second copy ran at least {_BATCHES} batches on the same keys"


def _batches(rig, job):
    return max((int(file.name) + 1 for file in rig.commits(job)), default=0)


def catch_up(rig, rng):
    """`stream --until-caught-up` builds keys of its own from the topic, and Redis fails it."""
    name = f"catch-up-{rng.getrandbits(24)}"
    job, goal = rig.new_job(name, key_prefix=name), rig.witness.events_topic()
    audit, known = Audit(rig.witness, job.settings), {it.pid for it in rig.executors()}
    job.start("--until-caught-up")

    def has_tasks():
        executors = [
            it for jvm in rig.executors() if jvm.pid not in known for it in family(jvm.pid)
        ]
        return python_workers(executors + job.family())

    try:
        wait_for("the first task", has_tasks)
        evidence = next(_UNDER_CATCH_UP)(rig, rng, job)
        returned = time.time()
        require(not job.await_exit(), f"--until-caught-up failed: {job.said()}")
    finally:
        job.stop()
    require(audit.has_passed(goal), "--until-caught-up stopped short")
    return f"{evidence}; then it counted {audit.check():,} events and exited", returned
