"""How far the stream has come, who is running, and what an operator must be told."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from segue.keys import Keys

ALIVE_SECONDS = 6
ALERT_SECONDS = 7 * 86_400


class Partition(NamedTuple):
    topic: str
    number: int


class Span(NamedTuple):
    """The offsets from `start` up to, but without, `stop`."""

    start: int
    stop: int


class Progress(NamedTuple):
    offsets: dict[Partition, int]
    events: int  # Valid events applied, counting each delivery.
    rejected: int


class Heartbeat(msgspec.Struct):
    role: str
    time: float
    models: list[str] = []  # Digests of the models that a processor holds in memory.


# ARGV: the two counts, then each partition's field, start and stop.
_ADVANCE = """
local fresh = false
for i = 3, #ARGV, 3 do
    local stored = tonumber(redis.call('HGET', KEYS[1], ARGV[i])) or 0
    if stored < tonumber(ARGV[i + 1]) then return 0 end
end
for i = 3, #ARGV, 3 do
    if (tonumber(redis.call('HGET', KEYS[1], ARGV[i])) or 0) < tonumber(ARGV[i + 2]) then
        redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 2])
        fresh = true
    end
end
if fresh then
    redis.call('HINCRBY', KEYS[1], 'events', ARGV[1])
    redis.call('HINCRBY', KEYS[1], 'rejected', ARGV[2])
end
return 1
"""


class ProgressStore:
    def __init__(self, redis: Any, keys: Keys) -> None:
        self._redis, self._keys = redis, keys
        self._advance = redis.register_script(_ADVANCE)

    def read(self) -> Progress:
        fields = {
            name.decode(): int(value) for name, value in self._redis.hgetall(self._keys.progress).items()
        }
        events, rejected = fields.pop("events", 0), fields.pop("rejected", 0)
        offsets = {}
        for name, offset in fields.items():
            topic, _, number = name.rpartition(":")
            offsets[Partition(topic, int(number))] = offset
        return Progress(offsets, events, rejected)

    def advance(self, spans: Mapping[Partition, Span], events: int, rejected: int) -> bool:
        """Record applied spans. If one would leave a gap after the stored offset, change nothing."""
        values = [value for partition, span in spans.items() for value in (_field(partition), *span)]
        return bool(self._advance([self._keys.progress], [events, rejected, *values]))

    def move(self, partition: Partition, offset: int) -> None:
        self._redis.hset(self._keys.progress, _field(partition), offset)

    def beat(self, name: str, heartbeat: Heartbeat) -> None:
        self._redis.hset(self._keys.processes, name, msgspec.json.encode(heartbeat))

    def leave(self, name: str) -> None:
        self._redis.hdel(self._keys.processes, name)

    def running(self, role: str) -> dict[str, Heartbeat]:
        """The processes heard from lately. The others are forgotten."""
        now, alive = self.now(), {}
        for name, stored in self._redis.hgetall(self._keys.processes).items():
            heartbeat = msgspec.json.decode(stored, type=Heartbeat)
            if now - heartbeat.time > ALIVE_SECONDS:
                self.leave(name)
            elif heartbeat.role == role:
                alive[name.decode()] = heartbeat
        return alive

    def now(self) -> float:
        """Redis's clock, which every process shares."""
        seconds, microseconds = self._redis.time()
        return seconds + microseconds / 1e6

    def alert(self, message: str) -> None:
        self._redis.zadd(self._keys.alerts, {message: time.time()})
        self._redis.zremrangebyrank(self._keys.alerts, 0, -21)

    def alerts(self) -> list[str]:
        recent = self._redis.zrangebyscore(self._keys.alerts, time.time() - ALERT_SECONDS, "+inf")
        return [message.decode() for message in recent]

    def mark_importing(self, seconds: float) -> None:
        """Put off automatic refits, so that none is fitted to half a file."""
        self._redis.set(self._keys.importing, 1, px=max(1, round(seconds * 1000)))

    def importing(self) -> bool:
        return bool(self._redis.exists(self._keys.importing))


def _field(partition: Partition) -> str:
    return f"{partition.topic}:{partition.number}"
