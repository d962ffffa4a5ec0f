"""The names that people give their columns."""

import re

from segue.files.options import FileOptions

# For each role, groups of names, the likeliest first. Two columns in one group are a real choice.
_USUAL = {
    "user": [
        "user userid uid useruuid listener listenerid customer customerid reviewerid memberid accountid "
        "profileid visitorid usersha1 msno",
        "username",
        "playlistid pid",
        "playlist playlistname",
        "sessionid",
    ],
    "track": [
        "trackid songid itemid item iid movieid recordingid mediaid contentid productid asin",
        "trackuri spotifytrackuri uri isrc",
        "track song",
        "tracks trackids songids itemids",
    ],
    "action": ["action event eventtype actiontype eventname interaction interactiontype"],
    "time": [
        "time timestamp ts datetime date playedat listenedat ratedat eventtime eventtimestamp eventdate uts "
        "unixtime unixtimestamp epoch timestampms timems timestamputc timeutc utctime unixreviewtime",
        "starttime startedat dateplayed playdate addedat dateadded createdat",
        "endtime endedat lastplayed",
    ],
    "count": ["count plays playcount playcounts listens listencount numplays totalplays scrobbles weight"],
    "rating": ["rating ratings stars overall"],
    "title": ["title trackname tracktitle songname songtitle", "track song"],
    "artist": ["artist artistname artistnames artists"],
    "played_ms": ["playedms msplayed"],
    "duration_ms": ["durationms trackdurationms"],
    "autoplay": ["autoplay"],
}
USUAL = {role: [set(group.split()) for group in groups] for role, groups in _USUAL.items()}
ARTIST_IDS = {"artistid", "artistmbid"}
ALBUMS = {"albumid"}
TAGS = {"tag", "tagid"}
KNOWN = set().union(*(group for groups in USUAL.values() for group in groups), ARTIST_IDS, ALBUMS, TAGS)

_REMARK = re.compile(r"\([^()]*\)\s*$|:(token|float)$")
_NOT_LETTERS = re.compile(r"[\W_]+")


def key(name: str) -> str:
    """`User ID`, `userID`, `user_id:token` and `user id (hashed)` have one key."""
    return _NOT_LETTERS.sub("", _REMARK.sub("", name[:200].casefold()))


def flagged(options: FileOptions) -> dict[str, str]:
    """The column that the options give for each role that has one."""
    return {role: given for role in USUAL if (given := getattr(options, role)) is not None}
