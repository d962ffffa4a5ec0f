"""Reads and writes the TOML file of settings."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from segue.errors import InvalidSettings


def read_settings(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InvalidSettings(f"Cannot read the settings file {path}: {cause}.") from None


def write_settings(path: Path, values: Mapping[str, Any]) -> None:
    """Set top-level values in a TOML file, keeping the rest of it. A reader sees the old file or the new."""
    import tomlkit

    try:
        document = tomlkit.parse(path.read_text("utf-8-sig")) if path.exists() else tomlkit.document()
        document.update(values)
        target = path.resolve()
        draft = target.with_name(f".{target.name}.new")
        draft.touch(target.stat().st_mode if target.exists() else 0o666)
        draft.write_text(tomlkit.dumps(document), "utf-8")
        draft.replace(target)
    except (OSError, ValueError) as error:
        raise InvalidSettings(f"Cannot write the settings file {path}: {error}.") from None
