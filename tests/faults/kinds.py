"""The faults. Each does its harm, yields at the moment that recovery is timed from, and may then tidy up."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from functools import partial

from faults import doomed_refit
from faults.traffic import EVENTS_A_RECORD
from kafka import KafkaAdminClient
from redis.exceptions import OutOfMemoryError


@contextmanager
def kill_processor(rig, chance):
    rig.crash(chance.choice(rig.processors))
    yield


@contextmanager
def freeze_processor(rig, chance):
    """It wakes after the others have taken over, still believing that the partitions are its own."""
    with _frozen(chance.choice(rig.processors)):
        yield


@contextmanager
def add_processor(rig, chance):
    rig.add("stream")
    yield


@contextmanager
def remove_processor(rig, chance):
    yield rig.remove(chance.choice(rig.processors))


@contextmanager
def add_partition(rig, chance):
    wanted = rig.traffic.partitions() + 1
    with closing(KafkaAdminClient(bootstrap_servers=rig.settings.kafka)) as admin:
        admin.create_partitions({rig.settings.events_topic: wanted})
    rig.until(lambda: rig.traffic.partitions() == wanted)
    yield


@contextmanager
def restart_broker(rig, chance):
    chance.choice([rig.kafka.kill, rig.kafka.stop])()
    rig.kafka.start()
    yield


@contextmanager
def lose_redis_writes(rig, chance):
    """Kill Redis, and cut its log at any byte of the last second's writes."""
    earlier = {log: log.stat().st_size for log in _logs(rig)}
    time.sleep(1)
    rig.redis.kill()
    log = _logs(rig)[-1]
    os.truncate(log, chance.randint(earlier.get(log, 0), log.stat().st_size))
    rig.redis.start()
    yield


@contextmanager
def freeze_while_redis_loses_writes(rig, chance):
    """The processor wakes with what it read from a Redis that no longer has it."""
    with _frozen(chance.choice(rig.processors)), lose_redis_writes(rig, chance):
        pass
    yield


@contextmanager
def fill_redis(rig, chance):
    redis, ballast = rig.store.redis, "ballast"
    redis.config_set("maxmemory", redis.info("memory")["used_memory"] + (1 << 20))
    until, refused = time.monotonic() + chance.uniform(1, 4), False
    while time.monotonic() < until or not refused:
        try:
            redis.rpush(ballast, chance.randbytes(1 << 16))
        except OutOfMemoryError:
            refused = True
            time.sleep(0.01)
    redis.config_set("maxmemory", 0)
    redis.delete(ballast)
    yield


@contextmanager
def damage_model(rig, chance):
    """Only a process that has yet to load the model notices, so a processor is killed too."""
    key = rig.store.keys.model(rig.store.models.edition().model)
    rig.store.redis.hset(key, "0", chance.randbytes(1000))
    rig.crash(chance.choice(rig.processors))
    yield


@contextmanager
def kill_refit(stage, rig, chance):
    ended = _refit(rig, doomed_refit.__file__, stage).wait()
    assert ended == -signal.SIGKILL, f"the refit ended with {ended} before {stage}"
    yield


@contextmanager
def refit_twice_at_once(rig, chance):
    refits = [_refit(rig, "-m", "segue_cli", "refit", "--once", "--force") for _ in range(2)]
    assert [refit.wait() for refit in refits] == [0, 0]
    yield


@contextmanager
def send_duplicates(rig, chance):
    yield rig.traffic.send(list(rig.traffic.recent), each=chance.choice([5, 200]))


@contextmanager
def send_late(rig, chance):
    yield rig.traffic.send(rig.traffic.make(chance, 500, days_late=chance.randint(1, 5000)), each=5)


@contextmanager
def send_wrong_keys(rig, chance):
    yield rig.traffic.send(
        rig.traffic.make(chance, 500), key=lambda: chance.choice([None, chance.randbytes(4)])
    )


@contextmanager
def send_transactions(rig, chance):
    """What was aborted must not count."""
    producer = rig.traffic.open_producer(**{"transactional.id": "faults"})
    producer.init_transactions()
    for commit in chance.sample([True, True, False, False], 4):
        events = rig.traffic.make(chance, 100)
        producer.begin_transaction()
        rig.traffic.send(events, producer=producer, entered=False)
        rig.traffic.flush(producer)
        if commit:
            producer.commit_transaction()
            rig.traffic.enter(events)
        else:
            producer.abort_transaction()
    yield


@contextmanager
def send_compressed(codec, rig, chance):
    producer = rig.traffic.open_producer(**{"compression.type": codec, "linger.ms": 50})
    rig.traffic.send(rig.traffic.make(chance, 500), producer=producer)
    yield rig.traffic.flush(producer)


@contextmanager
def send_as_bot(events, rig, chance):
    for start in range(0, events, EVENTS_A_RECORD):
        some = rig.traffic.make(chance, min(EVENTS_A_RECORD, events - start), "bot")
        rig.traffic.send(some, each=EVENTS_A_RECORD)
    yield rig.traffic.flush()


@contextmanager
def _frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def _logs(rig):
    logs = (rig.redis.directory / "appendonlydir").glob("*.aof.*.incr.aof")
    return sorted(logs, key=lambda log: int(log.name.split(".")[2]))


def _refit(rig, *arguments):
    with (rig.directory / "refits.log").open("ab") as log:
        variables = os.environ | rig.settings.as_variables()
        return subprocess.Popen([sys.executable, *arguments], env=variables, stdout=log, stderr=log)


# These run while a refit fault does.
OF_THE_STREAM = {
    "kill a processor": kill_processor,
    "freeze a processor": freeze_processor,
    "add a processor": add_processor,
    "remove a processor": remove_processor,
    "add a partition": add_partition,
    "restart the broker": restart_broker,
}
# These would end a refit before its own fault did, so they run while an ordinary one does.
OF_REDIS = {
    "Redis loses writes": lose_redis_writes,
    "Redis loses writes, a processor frozen": freeze_while_redis_loses_writes,
    "fill Redis": fill_redis,
    "damage the model": damage_model,
}
OF_THE_REFIT = {
    **{
        f"kill the refit: {stage.lower()}": partial(kill_refit, stage)
        for stage in (*doomed_refit.REPORTED, *doomed_refit.UNREPORTED)
    },
    "two refits at once": refit_twice_at_once,
}
OF_THE_DATA = {
    "duplicates": send_duplicates,
    "late events": send_late,
    "wrong keys": send_wrong_keys,
    "transactions": send_transactions,
    **{codec: partial(send_compressed, codec) for codec in ("gzip", "snappy", "lz4", "zstd")},
}
