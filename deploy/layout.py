"""Which servers a home has, and their ports. It is kept, so that a restart changes nothing."""

import random
import socket
import uuid
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, field

Kind = Literal["kafka", "redis", "spark"]
HOST = "127.0.0.1"
# Below the range that systems give to outgoing connections, which could take a stopped server's.
_PORTS = range(15_000, 32_000)


class Options(Struct, frozen=True):
    """Additions to the servers' configuration.

    Values may use each server's `$port`, `$peer_port` and `$spare_port`.
    """

    kafka_properties: dict[str, str] = field(default_factory=dict)
    redis_options: list[str] = field(default_factory=list)  # lines of redis.conf
    redis_program: str = ""  # another server in Redis's place, such as valkey-server
    redis_cli_flags: list[str] = field(default_factory=list)  # to form a secured cluster


class Server(Struct):
    name: str
    kind: Kind
    port: int
    peer_port: int  # Kafka's controller, Redis's cluster bus, or Spark's status page
    spare_port: int  # for a listener that `Options` adds

    @property
    def address(self) -> str:
        scheme = "" if self.kind == "kafka" else f"{self.kind}://"
        return f"{scheme}{HOST}:{self.port}"


class Layout(Struct):
    cluster: bool
    servers: list[Server]
    kafka_id: str
    options: Options = field(default_factory=Options)
    format: int = 1

    def of(self, kind: Kind) -> list[Server]:
        return [server for server in self.servers if server.kind == kind]

    def move_from_taken_ports(self, kind: Kind) -> None:
        """Gives new ports to stopped servers whose old ones another program now has."""
        ports = free_ports(
            {port for s in self.servers for port in (s.port, s.peer_port, s.spare_port)}
        )
        for server in self.of(kind):
            if not (is_free(server.port) and is_free(server.peer_port)):
                server.port, server.peer_port = next(ports), next(ports)


def new_layout(cluster: bool) -> Layout:
    names: dict[Kind, list[str]] = {"kafka": ["kafka"], "redis": ["redis"]}
    if cluster:
        names = {
            "kafka": [f"kafka-{number}" for number in range(1, 4)],
            "redis": [f"redis-{number}" for number in range(1, 7)],
            "spark": ["spark-master", "spark-worker-1", "spark-worker-2"],
        }
    ports = free_ports(set())
    servers = [
        Server(name, kind, next(ports), next(ports), next(ports))
        for kind in names
        for name in names[kind]
    ]
    return Layout(cluster, servers, urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("="))


def free_ports(reserved: set[int]) -> Iterator[int]:
    shuffled = random.SystemRandom().sample(_PORTS, 500)
    return (port for port in shuffled if port not in reserved and is_free(port))


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True
