"""The flags of every command that reads files of events."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from segue.files.options import FileOptions


def _flag(name: str, kind: Any, spelling: str, metavar: str | None, explanation: str) -> inspect.Parameter:
    option = typer.Option(
        spelling, metavar=metavar, help=explanation, rich_help_panel="Reading files", show_default=False
    )
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _column(role: str, explanation: str) -> inspect.Parameter:
    return _flag(role, str, f"--{role.replace('_', '-')}", "COLUMN", explanation)


_FLAGS = [
    _column("user", "The column of user ids. A column is a name, a number from 1, or none."),
    _column("track", "The column of track ids."),
    _column("action", "The column of actions."),
    _column("time", "The column of times."),
    _column("count", "The column of play counts."),
    _column("rating", "The column of ratings."),
    _column("title", "The column of track titles."),
    _column("artist", "The column of artist names."),
    _column("played_ms", "The column of milliseconds played, which tell a skip from a play."),
    _column("duration_ms", "The column of track lengths in milliseconds."),
    _column("autoplay", "The column that is true where the user did not choose the track."),
    _flag("user_id", str, "--user-id", "ID", "The user of every row, for an export that names none."),
    _flag("default_action", str, "--default-action", "ACTION", "The action of rows with none, if not play."),
    _flag(
        "map_action",
        list[str],
        "--map-action",
        "THEIRS=OURS",
        "Rename an action, as in liked=collect, or leave it out with seek=none. Can be repeated.",
    ),
    _flag("date_format", str, "--date-format", "PATTERN", "A strftime pattern, such as '%d %b %y %H.%M'."),
    _flag("day_first", bool, "--day-first/--month-first", None, "How to read 03/04/2025."),
    _flag("time_zone", str, "--time-zone", "ZONE", "The zone of times that state none, if not UTC."),
    _flag("decimal_comma", bool, "--decimal-comma/--decimal-point", None, "How to read 1,234 and 1.234."),
    _flag("only", str, "--only", "PATTERN", "The files to take from a folder or a zip, such as 'plays*'."),
]


def with_file_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Show the flags in place of the command's `options` parameter, and fill it from them."""

    @functools.wraps(command)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        given = {flag.name: keywords.pop(flag.name, None) for flag in _FLAGS}
        given["map_action"] = tuple(given["map_action"] or ())
        return command(*arguments, options=FileOptions(**given), **keywords)

    signature = inspect.signature(command, eval_str=True)
    parameters = [p for p in signature.parameters.values() if p.name != "options"] + _FLAGS
    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
