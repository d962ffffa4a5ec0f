"""A processor and a worker driven by hand on real Redis, so that a test can choose how they interleave."""

import json

from listening import fetch_of

from streams.processor import Processor
from workers.worker import Worker


class Workshop:
    def __init__(self, store, **settings):
        self.store = store
        self.settings = store.settings.changed(**settings)
        self.processor = Processor(self.settings)
        self.processor.check_redis()
        self.processor.positions.rewind = False
        self.offset = max(store.progress.read().offsets.values(), default=0)

    def apply(self, *events):
        self.processor.step([fetch_of(events, self.offset)])
        self.offset += len(events)

    def refit(self, report=lambda *_: None):
        return Worker(self.settings, report).refit_now()

    def list(self, user, name="for-you"):
        stored = self.store.redis.get(f"segue:{{user:{user}}}:{name}")
        return stored and json.loads(stored)
