"""Histories and lists.

A user's `state` hash has `revision`, raised by each append, and `listed` and `generation`, which say
what the stored lists were made from. Lists are written only if neither number would fall. A refused
writer has nothing to redo, provided that a processor reads the edition after it appends, and the
republisher reads it before the histories: whoever holds the higher number then also holds the newer
of the other, or the republisher is still to come.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from segue.keys import Keys

_USERS_A_CALL = 256

_APPEND = """
local out = {}
for i = 1, #ARGV do
    local history, state = KEYS[2 * i - 1], KEYS[2 * i]
    redis.call('APPEND', history, ARGV[i])
    out[2 * i - 1] = redis.call('HINCRBY', state, 'revision', 1)
    out[2 * i] = redis.call('GET', history)
end
return out
"""

_READ = """
local out = {}
for i = 1, #KEYS / 2 do
    local state = redis.call('HMGET', KEYS[2 * i], 'revision', 'compacted')
    out[3 * i - 2] = tonumber(state[1]) or 0
    out[3 * i - 1] = redis.call('GET', KEYS[2 * i - 1]) or ''
    out[3 * i] = state[1] == state[2] and 1 or 0
end
return out
"""

# ARGV: the generation and the number of lists, then for each user a revision and the lists.
_PUBLISH = """
local generation, width = tonumber(ARGV[1]), tonumber(ARGV[2]) + 1
for first = 1, #KEYS, width do
    local revision = ARGV[first + 2]
    local stored = redis.call('HMGET', KEYS[first], 'listed', 'generation')
    if tonumber(revision) >= (tonumber(stored[1]) or 0) and generation >= (tonumber(stored[2]) or 0) then
        redis.call('HSET', KEYS[first], 'listed', revision, 'generation', ARGV[1])
        for i = first + 1, first + width - 1 do
            local list = ARGV[i + 2]
            if list == '' then redis.call('DEL', KEYS[i]) else redis.call('SET', KEYS[i], list) end
        end
    end
end
"""

_COMPACT = """
for i = 1, #KEYS, 2 do
    if redis.call('HGET', KEYS[i + 1], 'revision') == ARGV[i] then
        redis.call('SET', KEYS[i], ARGV[i + 1])
        redis.call('HSET', KEYS[i + 1], 'compacted', ARGV[i])
    end
end
"""


class Snapshot(NamedTuple):
    """Some users' packed histories, each as it stood at its revision."""

    users: Sequence[str]
    revisions: Sequence[int]
    histories: Sequence[bytes]
    compact: Sequence[int] = ()


class UserStore:
    def __init__(self, redis: Any, keys: Keys) -> None:
        self._redis, self._keys = redis, keys
        self._append = redis.register_script(_APPEND)
        self._read = redis.register_script(_READ)
        self._publish = redis.register_script(_PUBLISH)
        self._compact = redis.register_script(_COMPACT)

    def count(self) -> int:
        return self._redis.zcard(self._keys.users)

    def scan(self) -> Iterator[list[str]]:
        """Every user who exists throughout the scan, in groups. Some may come twice."""
        cursor = None
        while cursor != 0:
            cursor, found = self._redis.zscan(self._keys.users, cursor or 0, count=_USERS_A_CALL)
            if found:
                yield [user.decode() for user, _ in found]

    def most_recent(self, count: int) -> list[str]:
        return [user.decode() for user in self._redis.zrevrange(self._keys.users, 0, count - 1)]

    def enrol(self, latest: Mapping[str, int]) -> None:
        """Record that these users exist, with the time of an event of theirs."""
        self._redis.zadd(self._keys.users, latest, gt=True)

    def append(self, additions: Mapping[str, bytes | bytearray]) -> Snapshot:
        users = list(additions)
        out = self._run(self._append, users, ("history", "state"), [list(additions.values())])
        return Snapshot(users, out[0::2], out[1::2])

    def read(self, users: Sequence[str]) -> Snapshot:
        out = self._run(self._read, users, ("history", "state"), [])
        return Snapshot(users, out[0::3], out[1::3], out[2::3])

    def read_tails(self, users: Sequence[str], length: int) -> list[bytes]:
        """The last `length` bytes of each history."""
        pipeline = self._redis.pipeline(transaction=False)
        for user in users:
            pipeline.getrange(self._keys.user(user, "history"), -length, -1)
        return pipeline.execute()

    def publish(self, source: Snapshot, generation: int, lists: Mapping[str, Sequence[bytes]]) -> None:
        """Write each user's lists, unless fresher ones are stored. An empty value deletes the list."""
        columns = [source.revisions, *lists.values()]
        self._run(self._publish, source.users, ("state", *lists), columns, (generation, len(lists)))

    def compact(self, tidied: Snapshot) -> None:
        """Replace each history that is still at its revision. This frees APPEND's spare room too."""
        self._run(self._compact, tidied.users, ("history", "state"), [tidied.revisions, tidied.histories])

    def _run(
        self,
        script: Any,
        users: Sequence[str],
        parts: Sequence[str],
        columns: Sequence[Sequence[Any]],
        shared: Sequence[Any] = (),
    ) -> list[Any]:
        """Call a script with each user's keys and values, few enough at a time that readers hardly wait."""
        key = self._keys.user
        out: list[Any] = []
        for start in range(0, len(users), _USERS_A_CALL):
            some = slice(start, start + _USERS_A_CALL)
            keys = [key(user, part) for user in users[some] for part in parts]
            values = [
                value for row in zip(*(column[some] for column in columns), strict=True) for value in row
            ]
            out += script(keys, [*shared, *values]) or ()
        return out
