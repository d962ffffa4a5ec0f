"""What Segue's long-running processes share: a name, a heartbeat, and patience with outages."""

import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from segue.errors import Unavailable
from segue.store import Store
from segue.store.progress import Heartbeat

logger = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_SECONDS = 0.5


class Stopping(Exception):
    """The process was asked to stop while it waited."""


class Service:
    def __init__(self, store: Store, role: str) -> None:
        self.store = store
        self.role = role
        self.name = f"{socket.gethostname()}:{os.getpid()}:{role}"
        self.stopping = threading.Event()

    def open(self) -> None:
        with self.store.reaching():
            self.store.open()
            for warning in self.store.warnings():
                logger.warning("%s", warning)

    def beat(self, models: list[str] | None = None) -> None:
        progress = self.store.progress
        progress.beat(self.name, Heartbeat(self.role, progress.now(), models or []))

    def leave(self) -> None:
        with suppress(Unavailable), self.store.reaching():
            self.store.progress.leave(self.name)

    def persist(self, work: Callable[[], T]) -> T:
        """Repeat `work` until no outage interrupts it."""
        reported = ""
        while not self.stopping.is_set():
            try:
                with self.store.reaching():
                    result = work()
            except Unavailable as error:
                if str(error) != reported:
                    logger.warning("%s Trying again.", reported := str(error))
                self.stopping.wait(RETRY_SECONDS)
            else:
                if reported:
                    logger.info("Working again.")
                return result
        raise Stopping
