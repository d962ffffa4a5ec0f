"""Connecting to Redis, and telling its outages from our own faults."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis import exceptions

from segue.errors import Unavailable
from segue.settings import Settings

# No silent retries: a writer must learn of a broken connection, as Redis may have lost its last writes.
OPTIONS: dict[str, Any] = {"protocol": 2, "socket_connect_timeout": 3, "socket_timeout": 20, "retry": None}

_OUTAGES = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.InvalidResponse,
    exceptions.OutOfMemoryError,
    exceptions.ReadOnlyError,
    exceptions.NoPermissionError,
)
_REFUSALS = ("MISCONF", "BUSY", "NOREPLICAS", "OOM command")


def connect(settings: Settings) -> Any:
    return redis.Redis.from_url(settings.redis, **OPTIONS)


def address(settings: Settings) -> str:
    """Where Redis is, without the user name and password."""
    parts = urlsplit(settings.redis)
    return parts.netloc.rpartition("@")[2] or parts.path


@contextmanager
def reaching_redis(settings: Settings) -> Iterator[None]:
    """Turn an outage into Unavailable, with the address."""
    try:
        yield
    except redis.RedisError as error:
        if isinstance(error, _OUTAGES) or any(refusal in str(error) for refusal in _REFUSALS):
            raise Unavailable(f"Cannot use Redis at {address(settings)}: {error}") from error
        raise
