"""Kafka, for everything but the stream's own consumer: producing, topics and offsets."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import IncompatibleBrokerVersion, KafkaError, KafkaTimeoutError, UnsupportedVersionError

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
        wanted = {settings.events_topic: settings.partitions, settings.rejected_topic: 1}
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

    def offsets(self, topic: str) -> dict[int, tuple[int, int]]:
        """Each partition's first offset, and the one that its next record will get."""
        with reaching_kafka(self._settings):
            partitions = [TopicPartition(topic, n) for n in self._consumer.partitions_for_topic(topic) or ()]
            first, end = self._consumer.beginning_offsets(partitions), self._consumer.end_offsets(partitions)
        return {partition.partition: (first[partition], end[partition]) for partition in partitions}
