"""Kafka and Redis in containers, for machines with a Docker engine."""

from contextlib import closing, contextmanager


def docker_answers():
    import docker
    import requests

    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, requests.RequestException):
        return False


@contextmanager
def kafka_container():
    from testcontainers.kafka import KafkaContainer

    kafka = KafkaContainer().with_kraft()
    kafka.with_env("KAFKA_AUTO_CREATE_TOPICS_ENABLE", "false")
    with kafka:
        yield kafka.get_bootstrap_server()


@contextmanager
def redis_container():
    from testcontainers.redis import RedisContainer

    with RedisContainer("redis:8.8") as redis:
        yield f"redis://{redis.get_container_host_ip()}:{redis.get_exposed_port(redis.port)}"
