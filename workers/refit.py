"""One refit: read every history, fit, and hand the model to the processors."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

import numpy as np

from segue.errors import SegueError
from segue.events import timestamp
from segue.maths.threads import limit
from segue.model import Model, fit_model
from segue.publisher import Publisher
from segue.store import Store
from segue.store.models import ModelInfo
from segue.store.reading import read_tastes
from segue.vocabulary import Vocabulary
from workers.lease import Lease

Report = Callable[[str, int, int], None]  # A stage, and how much of how much is done.

PRELOAD_SECONDS = 20


class RefitFailed(SegueError):
    """No model came of this refit. The one being served stays."""


def refit(store: Store, publisher: Publisher, lease: Lease, report: Report) -> ModelInfo:
    started, recipe = time.monotonic(), store.settings.recipe
    tastes, events = read_tastes(store, recipe, lambda done, total: report("Reading histories", done, total))
    vocabulary = Vocabulary.of(tastes.tracks)
    names = store.tracks.names(vocabulary.codes.tolist())
    if None in names:
        vocabulary = Vocabulary(vocabulary.codes[[name is not None for name in names]])
        tastes = tastes.where(vocabulary.rows(tastes.tracks) >= 0)
    if not len(vocabulary):
        raise RefitFailed("There is nothing to fit yet. Send or import some events first.")

    with limit(store.settings.threads):
        model, losses = fit_model(
            tastes,
            vocabulary,
            list(filter(None, names)),
            recipe,
            lambda done, total: report("Fitting", done, total),
        )
    if not np.isfinite(model.item_factors).all():
        raise RefitFailed("The new model has numbers that are not finite. Lower `alpha` or the scores.")

    lease.check()
    info = ModelInfo(
        version=store.models.next_version(),
        fitted=timestamp(datetime.now(UTC)),
        seconds=round(time.monotonic() - started, 3),
        users=len(tastes.indptr) - 1,
        tracks=len(vocabulary),
        events=events,
        losses=losses,
        recipe=recipe.model_dump(),
    )
    info = store.models.save(info, model.dump())
    serve(store, publisher, lease, info, model)
    store.models.prune()
    return info


def serve(store: Store, publisher: Publisher, lease: Lease, info: ModelInfo, model: Model) -> None:
    """Let the processors load the model beside the old one, then move the pointer."""
    publisher.expect(info.digest, model)
    store.models.amend(lease.token, upcoming=info.version)
    deadline = time.monotonic() + PRELOAD_SECONDS
    while time.monotonic() < deadline:
        lease.check()
        if all(info.digest in beat.models for beat in store.progress.running("stream").values()):
            break
        time.sleep(0.02)
    lease.check()
    store.models.amend(lease.token, new_generation=True, model=info.version, digest=info.digest, upcoming=0)
