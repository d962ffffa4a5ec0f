"""Sends records to Kafka, and accounts for every one."""

import logging
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from segue.errors import DeliveryFailed, Unavailable
from segue.settings import Settings
from segue.store.progress import Partition

logger = logging.getLogger(__name__)

RECORD_BYTES = 256 << 10  # A quarter of Kafka's default limit.
UNCONFIRMED_RECORDS = 10_000  # At this many a send waits, so that an outage cannot fill the memory.


class Sender:
    """Thread-safe. Records go to the events topic unless another is named."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._producer: Any = None
        self._opening = threading.Lock()
        self._changed = threading.Condition()
        self._unconfirmed = 0
        self._failed: list[bytes] = []
        self._cause: object = None
        self.ends: dict[Partition, int] = {}  # The offset after our last confirmed record.

    def send(self, messages: Sequence[Any], key: bytes | None = None, topic: str | None = None) -> None:
        for record in as_records(messages):
            self.send_record(record, key, topic)
        self._raise_failures()

    def send_record(
        self, record: bytes, key: bytes | None = None, topic: str | None = None, partition: int | None = None
    ) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._unconfirmed < UNCONFIRMED_RECORDS)
            self._unconfirmed += 1
        try:
            if self._failed:  # Waiting for the broker once for each record would take too long.
                raise Unavailable(str(self._cause))
            future = self._open().send(topic or self._settings.events_topic, record, key, partition=partition)
        except Exception as error:
            self._on_failure(record, error)
        except BaseException:
            self._settle()
            raise
        else:
            future.add_callback(self._on_success).add_errback(self._on_failure, record)

    def partitions(self) -> list[int]:
        """Those of the events topic."""
        from segue.broker import reaching_kafka

        with reaching_kafka(self._settings):
            return sorted(self._open().partitions_for(self._settings.events_topic))

    def flush(self) -> None:
        if self._producer is not None:
            self._producer.flush()
        self._raise_failures()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            with self._opening:
                if self._producer is not None:
                    self._producer.close()
                self._producer = None

    def close_and_log(self) -> None:
        """For a client that was never closed, where nobody is left to catch an error."""
        try:
            self.close()
        except DeliveryFailed as error:
            logger.error("%s", error)

    def _open(self) -> Any:
        with self._opening:
            if self._producer is None:
                from segue.broker import Topics, open_producer  # An app that only reads never loads Kafka.

                with Topics(self._settings) as topics:
                    topics.ensure()
                self._producer = open_producer(self._settings)
            return self._producer

    def _on_success(self, stored: Any) -> None:
        partition = Partition(stored.topic, stored.partition)
        with self._changed:
            self.ends = self.ends | {partition: max(stored.offset + 1, self.ends.get(partition, 0))}
        self._settle()

    def _on_failure(self, record: bytes, error: Exception) -> None:
        with self._changed:
            self._failed.append(record)
            self._cause = error.__cause__ or error
        self._settle()

    def _settle(self) -> None:
        with self._changed:
            self._unconfirmed -= 1
            self._changed.notify()

    def _raise_failures(self) -> None:
        with self._changed:
            failed, self._failed = self._failed, []
        if failed:
            decoded = map(msgspec.json.decode, failed)
            events = [event for value in decoded for event in (value if isinstance(value, list) else [value])]
            message = f"Kafka at {self._settings.kafka} did not confirm {len(events)} event(s): {self._cause}"
            raise DeliveryFailed(message, events)


def as_records(messages: Sequence[Any]) -> Iterator[bytes]:
    """JSON that fits in Kafka records: arrays, or one message by itself."""
    if len(messages) == 1:
        yield msgspec.json.encode(messages[0])
        return
    step = 2000
    for start in range(0, len(messages), step):
        some = messages[start : start + step]
        if len(record := msgspec.json.encode(some)) <= RECORD_BYTES:
            yield record
        else:
            yield from as_records(some[: len(some) // 2])
            yield from as_records(some[len(some) // 2 :])
