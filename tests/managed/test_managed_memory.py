import time

import pytest

from segue.status import status_at
from segue.store.memory import SAMPLE_SECONDS

MIB = 1 << 20


def test_status_says_when_redis_will_be_full(store, redis_server):
    store.redis.config_set("maxmemory", 200 * MIB)
    assert status_at(store, 0)["memory"]["full_in_days"] is None

    store.memory.sample(time.time() - 5 * 86_400)
    for hours in range(5, -1, -1):
        store.redis.set(f"filler:{hours}", bytes(2 * MIB - 100))
        store.memory.sample(time.time() - hours * 3600)
    found = status_at(store, 0)
    memory = found["memory"]
    assert memory["bytes_a_day"] == pytest.approx(48 * MIB, rel=0.3)
    left = 200 * MIB - memory["used_bytes"]
    assert memory["full_in_days"] == pytest.approx(left / memory["bytes_a_day"], abs=0.01)
    assert any("Redis will be full in" in warning for warning in found["warnings"])
    assert store.redis.hlen(store.keys.memory) == 6


def test_a_redis_that_shrinks_is_never_full(store, redis_server):
    for periods in range(4, -1, -1):
        store.redis.set("filler", bytes(periods * 2 * MIB))
        store.memory.sample(time.time() - periods * SAMPLE_SECONDS)
    memory = store.memory.read()
    assert memory.bytes_a_day < 0 and memory.full_in_days is None
