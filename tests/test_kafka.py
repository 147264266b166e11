"""Closing a producer, on a real broker."""

from freshrank.stores import kafka
from tests.streaming.pipeline import eventually


def test_a_producer_that_cannot_deliver_is_closed_and_fails_its_records(settings):
    kafka.ensure_topics(settings, "events")
    name = settings.kafka.topic("events")
    with kafka.sending(settings) as producer, kafka.admin(settings) as admin:
        producer.send(name, b"first", partition=0).get()
        admin.delete_topics([name])
        eventually(lambda: kafka.missing_topics(admin, settings, "events"))
        stuck = producer.send(name, b"second", partition=0)
    producer._sender.join(30)
    assert not producer._sender.is_alive()
    assert stuck.failed()
