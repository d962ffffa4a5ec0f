"""What the stream takes from Kafka at a time."""

from dataclasses import dataclass
from typing import Any

from segue.store.progress import Partition, Span


@dataclass(slots=True)
class Fetch:
    records: list[Any]  # Each has topic, partition, offset, timestamp and value.
    spans: dict[Partition, Span]  # The offsets read, which include those of transaction markers.
    size: int  # Bytes.
