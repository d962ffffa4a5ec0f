import json
import uuid

import pytest
from deployment import Deployment, eventually
from typer.testing import CliRunner

from segue.settings import Settings
from segue_cli.main import app


@pytest.fixture(scope="package")
def stack(broker, redis_kind, tmp_path_factory):
    """One running stream for all these tests, each of which uses ids of its own."""
    folder = tmp_path_factory.mktemp("stack")
    with redis_kind(folder / "redis") as server:
        prefix = f"t{uuid.uuid4().hex[:8]}"
        settings = Settings(
            redis=server.url, prefix=prefix, partitions=4, scores={"hum": 0}, **broker.settings
        )
        with Deployment(settings, folder) as running:
            stream = running.start("stream")
            eventually(lambda: running.store.progress.running("stream") or not stream.alive)
            assert stream.alive, stream.tail()
            yield running


@pytest.fixture
def cli():
    """Runs a command in this process, and gives its result. With --json, gives what it printed."""

    def run(settings, *arguments, **options):
        words = list(map(str, arguments))
        result = CliRunner().invoke(
            app, words, env=settings.as_variables(), catch_exceptions=False, **options
        )
        return json.loads(result.stdout) if "--json" in words else result

    return run
