"""Stored lists: what a frontend would get from Redis."""

from fastapi import APIRouter, Response

from segue.tracklist import TrackList
from workers.api.backend import Id, Segue
from workers.api.bodies import described, reply
from workers.api.problems import Refusal

router = APIRouter(tags=["Lists"])


@router.get("/lists/{name}", **described(TrackList))
async def stored_list(segue: Segue, name: str, user: Id) -> Response:
    """A user's list, or the trending tracks if they have none."""
    if name not in (names := segue.settings.enabled_lists):
        raise Refusal(404, f"There is no such list. The lists are {', '.join(names)}.", "name")
    return reply(await segue.client.recommend_async(user, name))


@router.get("/trending", **described(TrackList))
def trending(segue: Segue) -> Response:
    """The tracks with the most recent listeners."""
    return reply(segue.client.trending())
