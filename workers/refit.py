"""One refit: read every history, tune, fit, judge the result, and hand it to the processors."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

import numpy as np

from segue.codes import track_code
from segue.errors import SegueError, Unavailable
from segue.events import timestamp
from segue.maths.threads import limit
from segue.model import Model, fit_model
from segue.publisher import Publisher
from segue.scoring import Tastes
from segue.selftune import tuned_recipe, tuned_values
from segue.store import Store
from segue.store.models import ModelInfo
from segue.store.reading import read_tastes
from segue.vocabulary import Vocabulary
from workers.gate import SERVED, Verdict, hold_out, judge
from workers.lease import Lease

Report = Callable[[str, int, int], None]  # A stage, and how much of how much is done.

PRELOAD_SECONDS = 20
RETUNE_GROWTH = 2


class RefitFailed(SegueError):
    """No new model is served after this refit."""


def refit(store: Store, publisher: Publisher, lease: Lease, report: Report, force: bool = False) -> ModelInfo:
    """`force` serves any model whose numbers are finite."""
    started, settings = time.monotonic(), store.settings
    users, tastes, events = read_tastes(store, settings, lambda *done: report("Reading histories", *done))
    tastes, vocabulary, names = _named(store, tastes)
    serving = store.models.index().get(store.models.edition().model)
    previous = _serving_model(publisher)
    holdout = hold_out(tastes, np.array(list(map(track_code, users)), np.uint64), vocabulary, serving)
    del tastes

    with limit(settings.threads):
        tuned, tuned_on = (serving.tuned, serving.tuned_on) if serving else ({}, 0)
        if events >= RETUNE_GROWTH * tuned_on:
            fresh = tuned_values(holdout.train, settings, on_trial=lambda: report("Tuning", 0, 0))
            tuned, tuned_on = (tuned, tuned_on) if fresh is None else (fresh, events)
        recipe = tuned_recipe(settings, tuned)
        model, losses = fit_model(
            holdout.train, vocabulary, names, recipe, lambda *done: report("Fitting", *done), previous
        )
    report("Testing", 0, 0)
    with limit(1):
        verdict = judge(model, previous, holdout.quiz)
    if force and model.finite:
        verdict = Verdict(SERVED, *verdict[1:])

    lease.check()
    info = ModelInfo(
        version=store.models.next_version(),
        fitted=timestamp(datetime.now(UTC)),
        seconds=round(time.monotonic() - started, 3),
        users=len(users),
        tracks=len(vocabulary),
        events=events,
        losses=[loss for loss in losses if np.isfinite(loss)],
        recipe=model.recipe.model_dump(),
        tuned=tuned,
        tuned_on=tuned_on,
        slice=holdout.slice,
        share=holdout.share,
        served=verdict.text == SERVED,
        verdict=verdict.text,
        quality=verdict.quality,
        previous_quality=verdict.previous_quality,
    )
    del holdout
    info = store.models.save(info, model.dump() if info.served else memoryview(b""))
    if info.served:
        serve(store, publisher, lease, info, model)
    store.models.prune()
    return info


def serve(
    store: Store, publisher: Publisher, lease: Lease, info: ModelInfo, model: Model, held: bool = False
) -> None:
    """Let the processors load the model beside the old one, then move the pointer."""
    store.models.amend(lease.token, upcoming=info.version)
    publisher.expect(info.digest, model)
    deadline = time.monotonic() + PRELOAD_SECONDS
    while time.monotonic() < deadline:
        lease.check()
        if all(info.digest in beat.models for beat in store.progress.running("stream").values()):
            break
        time.sleep(0.02)
    lease.check()
    store.models.amend(
        lease.token, new_generation=True, model=info.version, digest=info.digest, upcoming=0, held=int(held)
    )


def _named(store: Store, tastes: Tastes) -> tuple[Tastes, Vocabulary, list[str]]:
    """Leave out any track whose name Redis has lost. The stream's replay brings it back."""
    vocabulary = Vocabulary.of(tastes.tracks)
    names = store.tracks.names(vocabulary.codes.tolist())
    if None in names:
        vocabulary = Vocabulary(vocabulary.codes[[name is not None for name in names]])
        tastes = tastes.where(vocabulary.rows(tastes.tracks) >= 0)
    if not len(vocabulary):
        raise RefitFailed("There is nothing to fit yet. Send or import some events first.")
    return tastes, vocabulary, list(filter(None, names))


def _serving_model(publisher: Publisher) -> Model | None:
    try:
        return (model := publisher.serving().model) and model.fitted
    except Unavailable:  # It is damaged, and this refit will replace it.
        return None
