import json
import signal
import subprocess
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import psutil
import pytest
from deployment import SEGUE, Deployment, eventually, run_segue
from listening import event, two_groups

from segue.codes import BUILT_IN
from segue.settings import load_settings
from segue_cli.demo.listeners import generated


@contextmanager
def running(*arguments, ready, stop_with):
    """Run a stack until it prints `ready`. Afterwards stop it, and check that nothing is left."""
    log = Path("output.txt")
    with log.open("w") as output:
        process = subprocess.Popen([*SEGUE, *arguments], stdout=output, stderr=output)
    try:
        eventually(lambda: ready in log.read_text() or process.poll() is not None, 200)
        assert process.poll() is None, log.read_text()
        yield psutil.Process(process.pid)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop_with)
        assert process.wait(60) == 0, log.read_text()
        assert not [child for child in children if child.is_running()]
    finally:
        process.kill()


def stream_of(stack):
    for child in stack.children():
        with suppress(psutil.Error):
            if child.cmdline()[-1:] == ["stream"]:
                return child


def test_the_generated_listeners_use_every_action():
    audience = generated()
    assert {e["action"] for e in islice(audience.crowd, 10_000)} == set(BUILT_IN)


def test_the_demo_shows_lists_restarts_a_dead_process_and_leaves_nothing():
    with running("demo", ready="for-you (personal)", stop_with=signal.SIGINT) as demo:
        first = stream_of(demo)
        first.kill()
        eventually(lambda: stream_of(demo) not in (None, first))


def test_the_demo_replays_a_file():
    Path("events.jsonl").write_text(
        "\n".join(json.dumps(e | {"time": 1e9 + n % 97}) for n, e in enumerate(two_groups()))
    )
    result = run_segue("demo", "events.jsonl", "--for", 2, "--json")
    assert result.returncode == 0, result.stderr
    figures = json.loads(result.stdout)
    assert figures["events_timed"] > 0
    assert figures["lists"]["for-you"]["source"] == "personal"


@pytest.mark.apache_kafka
def test_up_keeps_everything_over_a_stop_and_a_start(tmp_path):
    config = Path("my stack/segue.toml")
    with (
        running("up", "--dir", "my stack", ready="Ready", stop_with=signal.SIGTERM),
        Deployment(load_settings(files=[config]), tmp_path) as app,
    ):
        app.send(two_groups())
        eventually(lambda: app.list("jazz0").get("source") == "personal")
        app.send(event("jazz0", "metal-1", "block"))
        app.settle()
        before = app.list("jazz0")
    config.write_text(config.read_text() + "refit_growth = 0\n")
    with (
        running("up", "--dir", "my stack", ready="Ready", stop_with=signal.SIGINT),
        Deployment(load_settings(files=[config]), tmp_path) as app,
    ):
        assert (app.list("jazz0"), app.settings.refit_growth) == (before, 0)
        app.send(event("jazz0", "jazz-1"))
        eventually(lambda: app.list("jazz0")["events"] == 10)
        assert app.list("jazz0")["source"] == "personal"
