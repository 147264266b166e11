"""A steady load with no faults, under which memory and the checkpoint must stay flat."""

import re
import time
from collections import defaultdict
from contextlib import suppress
from statistics import median

import psutil
from msgspec.structs import replace

from tests.drill.parts import running
from tests.drill.rig import note
from tests.drill.run import Result, conclude
from tests.drill.waiting import wait_for

_SAMPLES = 120
_GROWTH = 0.05
_MB = 1e6
_GC_LOG = "driver-gc.log"
# Growth below this is within what an allocator or a purge does at its own pace.
_NOISE = {"checkpoint": 0.005, "redis-beside-states": 1.0}
_PROCESS_NOISE = 8.0


def soak(rig, minutes):
    """Gives a row for each series, and the result of the final comparison."""
    _restart_with_collections(rig)
    series, began, result = defaultdict(list), time.monotonic(), Result()
    for number in range(1, _SAMPLES + 1):
        time.sleep(max(0, began + number * minutes * 60 / _SAMPLES - time.monotonic()))
        rig.supervise()
        for name, size in _sample(rig).items():
            series[name].append(size / _MB)
        if not number % 10:
            note(", ".join(f"{name} {sizes[-1]:.4g} MB" for name, sizes in series.items()))
    rows = [judge(name, sizes) for name, sizes in series.items()]
    result.misses += [f"{row['series']} grew" for row in rows if row["flat"] is False]
    conclude(rig, result)
    return rows, result


def _restart_with_collections(rig):
    """A JVM's heap grows in steps, up to its limit, whether or not it holds more. What is left
    after a full collection tells a leak from that, so the driver collects often and logs it."""
    settings, log = rig.job.settings, rig.stack.home / _GC_LOG
    conf = settings.spark.conf | {
        "spark.cleaner.periodicGC.interval": "10s",
        "spark.driver.extraJavaOptions": f"-Xlog:gc:file={log}",
    }
    rig.job.stop()
    rig.job.settings = replace(settings, spark=replace(settings.spark, conf=conf))
    rig.job.start()
    rig.await_stream()
    wait_for("a full collection", lambda: _live_heap(rig))


def _live_heap(rig):
    sizes = re.findall(r"System\.gc.*->(\d+)M", (rig.stack.home / _GC_LOG).read_text())
    return int(sizes[-1]) << 20 if sizes else 0


def judge(name, sizes):
    """The first half is warm-up. The last quarter's median must be close to the third's."""
    quarter = len(sizes) // 4
    medians = [median(sizes[n * quarter : (n + 1) * quarter]) for n in range(4)]
    allowed = max(_GROWTH * medians[2], _NOISE.get(name, _PROCESS_NOISE))
    # States grow with the users that the replay brings, each up to its limit.
    flat = None if name == "redis-states" else medians[3] - medians[2] <= allowed
    return {"series": name, "mb_by_quarter": [round(it, 3) for it in medians], "flat": flat}


def _sample(rig):
    nodes = [rig.redis[name] for name in rig.primaries()]
    states = sum(_state_bytes(node) for node in nodes)
    sizes = {
        "driver": _resident(rig.job.family()[:1]),
        "driver-jvm": _resident(running(rig.job.family(), "SparkSubmit")),
        "driver-jvm-live-heap": _live_heap(rig),
        "python-workers": _resident(rig.python_workers()),
        "serving-workers": _resident([worker.family()[0] for worker in rig.workers]),
        "redis-states": states,
        "redis-beside-states": sum(_dataset_bytes(node) for node in nodes) - states,
        "checkpoint": _folder_bytes(rig.stack.home / "checkpoints"),
    }
    return sizes | ({"executor-jvms": _resident(rig.executors())} if rig.cluster else {})


def _dataset_bytes(node):
    """The replication backlog fills up to a size that Redis's own settings fix."""
    memory = node.info("memory")
    return memory["used_memory"] - memory["mem_total_replication_buffers"]


def _state_bytes(node):
    pipeline = node.pipeline(transaction=False)
    for key in node.scan_iter("*:u:*", 10_000):
        pipeline.memory_usage(key)
    return sum(pipeline.execute())


def _resident(processes):
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _folder_bytes(folder):
    total = 0
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total
