"""Whether Kafka answers, and keeps our topics as the guarantees need."""

import math
from collections.abc import Iterator
from typing import Any

from kafka.admin import ConfigResource
from kafka.errors import UnknownTopicOrPartitionError, for_code

from freshrank.deploy.doctor.finding import Finding
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka

_DAY_MS = 86_400_000
_CONFIGS = ["retention.ms", "retention.bytes", "cleanup.policy", "min.insync.replicas"]
_Topic = dict[str, Any]  # as kafka-python describes one


def check_kafka(settings: Settings) -> Iterator[Finding]:
    short = {settings.kafka.topic(name): name for name in kafka.TOPIC_CONFIGS}
    with kafka.admin(settings) as admin:
        brokers = admin.describe_cluster()["brokers"]
        yield Finding(
            "kafka", "ok", f"{settings.kafka.bootstrap} answers. Brokers: {len(brokers)}."
        )
        described = admin.describe_topics(list(short))
        yield from _existence(described, short)
        if not (topics := [topic for topic in described if not topic["error_code"]]):
            return
        resources = [ConfigResource("topic", topic["name"], _CONFIGS) for topic in topics]
        found = admin.describe_configs(resources, config_filter="all")["topic"]
    configs = {name: {key: it["value"] for key, it in own.items()} for name, own in found.items()}
    faults = [
        it for name, own in configs.items() for it in _retention(name, short[name], own, settings)
    ]
    idle = f"stream.idle_days ({settings.stream.idle_days:g})"
    yield from faults or [Finding("retention", "ok", f"Kafka keeps events for at least {idle}.")]
    yield from _replication(topics, configs, brokers)


def _existence(topics: list[_Topic], short: dict[str, str]) -> list[Finding]:
    findings, missing = [], []
    for topic in topics:
        name, code = topic["name"], topic["error_code"]
        if code == UnknownTopicOrPartitionError.errno:
            missing.append(name)
        elif code:
            detail = f"{name} cannot be described: {for_code(code).__name__}."
            findings.append(Finding("topics", "fail", detail, "Check this user's ACLs."))
        elif short[name] in kafka.IN_ORDER and len(topic["partitions"]) > 1:
            detail = f"{name} has {len(topic['partitions'])} partitions, so its order is lost."
            findings.append(Finding("topics", "fail", detail, "Create it anew with one partition."))
    if missing:
        which = (
            "No topic exists yet." if len(missing) == len(topics) else f"Missing: {_list(missing)}."
        )
        cure = "`stream` and `serve` create them. If this user may not, create them yourself."
        findings.append(Finding("topics", "warn", which, cure))
    return findings or [Finding("topics", "ok", f"All {len(topics)} topics exist.")]


def _retention(
    name: str, kind: str, config: dict[str, str], settings: Settings
) -> Iterator[Finding]:
    for_good = kafka.TOPIC_CONFIGS[kind].get("retention.ms") == "-1"
    if not (for_good or kind in kafka.STREAMED):
        return
    if not config:
        cure = "Allow this user DescribeConfigs on the topic."
        yield Finding("retention", "warn", f"The settings of {name} cannot be read.", cure)
        return

    def alter(change: str) -> str:
        return (
            f"Run: kafka-configs.sh --bootstrap-server {settings.kafka.bootstrap} --alter "
            f"--topic {name} --add-config {change}"
        )

    kept, idle_days = int(config["retention.ms"]), settings.stream.idle_days
    if kept >= 0 and "delete" in config["cleanup.policy"]:
        keeps = f"{name} keeps records for {kept / _DAY_MS:.3g} days"
        if for_good:
            detail = f"{keeps}, but they are needed for good."
            yield Finding("retention", "fail", detail, alter("retention.ms=-1"))
        elif kept < idle_days * _DAY_MS:
            detail = (
                f"{keeps}, less than stream.idle_days ({idle_days:g}): a rebuild would lack some."
            )
            wanted = math.ceil(idle_days + 5) * _DAY_MS
            yield Finding("retention", "fail", detail, alter(f"retention.ms={wanted}"))
    if "compact" in config["cleanup.policy"]:
        detail = f"{name} is compacted, which keeps only the last record of each key."
        yield Finding("retention", "fail", detail, alter("cleanup.policy=delete"))
    if (size := int(config["retention.bytes"])) >= 0:
        detail = f"{name} drops records, however new, past {size:,} bytes a partition."
        yield Finding("retention", "warn", detail, alter("retention.bytes=-1"))


def _replication(
    topics: list[_Topic], configs: dict[str, dict[str, str]], brokers: list[dict[str, Any]]
) -> list[Finding]:
    offline, behind, single, unsafe = [], [], [], []
    for topic in topics:
        name, partitions = topic["name"], topic["partitions"]
        copies = min(len(it["replica_nodes"]) for it in partitions)
        needed = min(copies, int(configs.get(name, {}).get("min.insync.replicas", 0)))
        if any(it["leader_id"] < 0 or len(it["isr_nodes"]) < needed for it in partitions):
            offline.append(name)
        elif any(len(it["isr_nodes"]) < len(it["replica_nodes"]) for it in partitions):
            behind.append(name)
        if copies == 1 and len(brokers) > 1:
            single.append(name)
        elif copies > 2 and needed == 1:
            unsafe.append(name)
    restart = "Start the brokers that are down."
    spread = "Add replicas with kafka-reassign-partitions.sh, and set `kafka.replication` to 3."
    insist = "Set min.insync.replicas to 2 with kafka-configs.sh."
    findings = [
        finding
        for names, finding in (
            (offline, Finding("replication", "fail", f"Not writable: {_list(offline)}.", restart)),
            (behind, Finding("replication", "warn", f"Replicas lag: {_list(behind)}.", restart)),
            (single, Finding("replication", "warn", f"One copy only: {_list(single)}.", spread)),
            (
                unsafe,
                Finding("replication", "warn", f"One copy may confirm: {_list(unsafe)}.", insist),
            ),
        )
        if names
    ]
    if findings or len(brokers) > 1:
        return findings or [Finding("replication", "ok", "Every topic's replicas are in step.")]
    if brokers[0]["host"] in ("127.0.0.1", "localhost", "::1"):
        return [Finding("replication", "ok", "One copy of each topic, as suits a local broker.")]
    return [Finding("replication", "warn", "One broker has the only copy.", "Run three brokers.")]


def _list(names: list[str]) -> str:
    return ", ".join(sorted(names))
