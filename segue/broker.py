"""Kafka, for everything but the stream's own consumer: producing, topics and offsets."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import (
    IncompatibleBrokerVersion,
    KafkaError,
    KafkaTimeoutError,
    UnsupportedVersionError,
    for_code,
)

from segue.errors import Unavailable
from segue.settings import Settings

CONNECT_SECONDS = 5
DELIVERY_SECONDS = 30

_CANNOT_CREATE = (IncompatibleBrokerVersion, UnsupportedVersionError)


@contextmanager
def reaching_kafka(settings: Settings) -> Iterator[None]:
    """Turn Kafka's errors into Unavailable, with the address."""
    try:
        yield
    except KafkaError as error:
        raise Unavailable(f"Cannot use Kafka at {settings.kafka}: {error}") from error


def _options(settings: Settings) -> dict[str, Any]:
    version = settings.kafka_api_version
    return {
        "bootstrap_servers": settings.kafka.split(","),
        "api_version": version and tuple(map(int, version.split("."))),
        "bootstrap_timeout_ms": CONNECT_SECONDS * 1000,
        "request_timeout_ms": 2 * CONNECT_SECONDS * 1000,
        "reconnect_backoff_max_ms": 1000,
    }


def open_producer(settings: Settings) -> KafkaProducer:
    """A producer whose sends succeed only once every in-sync replica has the record."""
    with reaching_kafka(settings):
        return KafkaProducer(
            **_options(settings),
            acks="all",
            max_block_ms=CONNECT_SECONDS * 1000,
            delivery_timeout_ms=DELIVERY_SECONDS * 1000,
            metrics_enabled=False,
        )


class Topics:
    """Looks at a broker's topics. Use it as a context manager."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        with reaching_kafka(settings):
            self._consumer = KafkaConsumer(**_options(settings), enable_auto_commit=False)

    def __enter__(self) -> "Topics":
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def ensure(self) -> None:
        """Create Segue's topics, unless they exist or the broker leaves that to itself or its operator."""
        settings = self._settings
        wanted = {
            settings.events_topic: settings.partitions,
            settings.catalogue_topic: 1,
            settings.rejected_topic: 1,
        }
        with reaching_kafka(settings):
            if missing := wanted.keys() - self._consumer.topics():
                with suppress(*_CANNOT_CREATE), KafkaAdminClient(**_options(settings)) as admin:
                    new = {topic: {"num_partitions": wanted[topic]} for topic in missing}
                    admin.create_topics(new, raise_errors=False)
                with closing(open_producer(settings)) as producer:
                    for topic in missing:
                        self._wait_for(producer, topic)

    def _wait_for(self, producer: KafkaProducer, topic: str) -> None:
        try:
            producer.partitions_for(topic)  # A broker that creates topics by itself does so now.
        except KafkaTimeoutError:
            raise Unavailable(f"Kafka at {self._settings.kafka} has no topic {topic}. Create it.") from None

    def require(self, topics: Iterable[str]) -> None:
        with reaching_kafka(self._settings):
            if missing := sorted(set(topics) - self._consumer.topics()):
                raise Unavailable(f"Kafka at {self._settings.kafka} has no topic {missing[0]}.")

    def identity(self, topic: str) -> str:
        """Differs for a topic that was deleted and made again. An old broker can only tell its cluster's."""
        with reaching_kafka(self._settings), KafkaAdminClient(**_options(self._settings)) as admin:
            [found] = admin.describe_topics([topic])
            if found["error_code"]:
                raise for_code(found["error_code"])(topic)
            return found.get("topic_id") or f"{admin.describe_cluster()['cluster_id']}/{topic}"

    def offset_at(self, topic: str, number: int, moment: datetime) -> int:
        """The offset of a partition's first record from that time on."""
        partition = TopicPartition(topic, number)
        with reaching_kafka(self._settings):
            end = self._consumer.end_offsets([partition])[partition]
            found = self._consumer.offsets_for_times({partition: round(moment.timestamp() * 1000)})[partition]
        return found.offset if found else end

    def latest(self, topic: str, count: int) -> list[Any]:
        """A topic's newest records, oldest first. No consumer group is joined."""
        wanted = {
            TopicPartition(topic, n): held for n, held in self.offsets(topic).items() if held[0] < held[1]
        }
        records, deadline = [], time.monotonic() + 2 * CONNECT_SECONDS
        with reaching_kafka(self._settings):
            self._consumer.assign(list(wanted))
            for partition, (first, end) in wanted.items():
                self._consumer.seek(partition, max(first, end - count))
            while any(self._consumer.position(p) < end for p, (_, end) in wanted.items()):
                records += [record for batch in self._consumer.poll(200).values() for record in batch]
                if time.monotonic() > deadline:
                    break
        return sorted(records, key=lambda record: record.timestamp)[-count:]

    def offsets(self, topic: str) -> dict[int, tuple[int, int]]:
        """Each partition's first offset, and the one that its next record will get."""
        with reaching_kafka(self._settings):
            partitions = [TopicPartition(topic, n) for n in self._consumer.partitions_for_topic(topic) or ()]
            first, end = self._consumer.beginning_offsets(partitions), self._consumer.end_offsets(partitions)
        return {partition.partition: (first[partition], end[partition]) for partition in partitions}
