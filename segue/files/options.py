"""What a person can say about their files. The command line imports this, so it loads nothing heavy."""

from dataclasses import dataclass

NO_COLUMN = "none"


@dataclass(frozen=True)
class FileOptions:
    """A column is given by its name, by its number from 1, or as `none` to pass over the usual one."""

    user: str | None = None
    track: str | None = None
    action: str | None = None
    time: str | None = None
    count: str | None = None
    rating: str | None = None
    title: str | None = None
    artist: str | None = None
    played_ms: str | None = None
    duration_ms: str | None = None
    autoplay: str | None = None

    user_id: str | None = None
    """The user of every row, for a file that names none."""
    default_action: str | None = None
    """The action of rows without one, if not `play`."""
    map_action: tuple[str, ...] = ()
    """`THEIRS=OURS` for each action that the file names differently. `THEIRS=none` leaves its rows out."""
    date_format: str | None = None
    """A strftime pattern, for dates in an unusual spelling."""
    day_first: bool | None = None
    """Whether 03/04/2025 is in April. None lets the other dates of the file decide."""
    time_zone: str | None = None
    """The zone of times that state none, if not UTC."""
    decimal_comma: bool | None = None
    """Whether 1,234 is a little over one. None lets the other numbers of the file decide."""
    only: str | None = None
    """A shell pattern for the files to take from a folder or a zip."""
