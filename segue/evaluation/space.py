"""The settings that tuning tries, and their values."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from segue.errors import InvalidSettings
from segue.settings import Settings, merged, write_settings

Space = Mapping[str, Sequence[Any]]  # From a setting's name, with dots between tables, to its values.


def usual_space(settings: Settings) -> Space:
    return {"factors": [32, 64, 128], "alpha": [1.0, 4.0, 16.0], "regularization": [3.0, 20.0, 150.0]}


def parse_space(texts: Sequence[str], settings: Settings) -> Space:
    """Read `NAME=VALUE,VALUE...`. Each value is checked, and takes its setting's type."""
    space = {}
    for text in texts:
        name, equals, given = (part.strip() for part in text.partition("="))
        if not (equals and given):
            raise InvalidSettings(
                f"--vary takes NAME=VALUE,VALUE..., such as factors=32,64, and not {text!r}."
            )
        values = [value_of(applied(settings, {name: value.strip()}), name) for value in given.split(",")]
        space[name] = list(dict.fromkeys(values))
    return space


def applied(settings: Settings, values: Mapping[str, Any]) -> Settings:
    return settings.changed(**nested(values))


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    layers = []
    for name, value in values.items():
        for part in reversed(name.split(".")):
            value = {part: value}
        layers.append(value)
    return merged(*layers)


def value_of(settings: Settings, name: str) -> Any:
    found: Any = settings.model_dump()
    for part in name.split("."):
        found = found.get(part)
    return found


def save_values(path: Path, values: Mapping[str, Any]) -> None:
    """Write these settings, and keep the file's other entries and its comments, also inside a table."""
    try:
        document = tomlkit.parse(path.read_text("utf-8-sig") if path.exists() else "")
    except (OSError, ValueError) as error:
        raise InvalidSettings(f"Cannot read the settings file {path}: {error}.") from None
    changes = nested(values)
    _update(document, changes)
    write_settings(path, {name: document[name] for name in changes})


def _update(table: Any, changes: Mapping[str, Any]) -> None:
    for name, value in changes.items():
        if isinstance(value, Mapping) and isinstance(table.get(name), Mapping):
            _update(table[name], value)
        else:
            table[name] = value
