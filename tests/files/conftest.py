import json

import pytest

from segue.files.options import FileOptions
from segue.files.reader import EventFiles
from segue.settings import Settings


@pytest.fixture
def write(tmp_path):
    """Write text or bytes as they are, and anything else as JSON."""

    def write(content, name="events.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read():
    """Read paths to the end. `events` then holds the user, track, action, time and amount of each."""

    def read(*paths, settings=None, **options):
        files = EventFiles(paths, FileOptions(**options), settings or Settings())
        files.frame = files.read()
        files.events = files.frame.drop("title", "artist").rows()
        files.bad = [(row.line, row.reason) for row in files.bad_rows.first]
        return files

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Put the ends of blocks and batches everywhere in a small file."""
    for module in ("delimited", "json_table"):
        monkeypatch.setattr(f"segue.files.{module}.BLOCK_BYTES", 61)
    monkeypatch.setattr("segue.files.parquet._BATCH_ROWS", 3)
