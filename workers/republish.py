"""Brings every user's lists up to the current generation, and compacts their histories on the way."""

from segue.maths.threads import limit
from segue.publisher import Publisher
from segue.store import Store
from segue.store.reading import snapshots
from segue.store.users import Snapshot
from segue.trending import refresh_trending
from workers.lease import Lease
from workers.refit import Report


def republish(store: Store, publisher: Publisher, lease: Lease, report: Report) -> None:
    serving = publisher.serving()
    generation = serving.edition.generation
    if serving.edition.republished == generation:
        return
    refresh_trending(store, serving.catalogue)
    with limit(1):
        for snapshot in snapshots(store, lambda done, total: report("Publishing lists", done, total)):
            histories = publisher.publish(snapshot, serving)
            loose = [i for i, compact in enumerate(snapshot.compact) if not compact]
            users, revisions = [snapshot.users[i] for i in loose], [snapshot.revisions[i] for i in loose]
            lease.check()  # After a failover, a revision may stand for another history.
            store.users.compact(Snapshot(users, revisions, [histories.packed(i) for i in loose]))
    lease.check()
    store.models.amend(lease.token, republished=generation)
