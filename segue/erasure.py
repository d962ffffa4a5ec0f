"""Asks for a user's erasure. The stream carries it out, so that it has its place among the events."""

import time

import msgspec

from segue.broker import Topics
from segue.directives import Forget, place
from segue.sender import Sender
from segue.settings import Settings


def erasure_now(settings: Settings, user: str) -> Forget:
    """An erasure that covers everything that Kafka holds at this moment."""
    with Topics(settings) as topics:
        topics.ensure()
        before: dict[str, int] = {}
        for topic in (settings.events_topic, *settings.sources):
            identity = topics.identity(topic)
            before |= {place(identity, n): end for n, (_, end) in topics.offsets(topic).items()}
    return Forget(user, time.time_ns() // 1000, before)


def send_erasure(sender: Sender, erasure: Forget) -> None:
    record = msgspec.json.encode(erasure)
    for partition in sender.partitions():
        sender.send_record(record, partition=partition)
