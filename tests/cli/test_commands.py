from pathlib import Path

import pytest
from deployment import run_segue
from listening import two_groups

from segue_cli.local.servers import free_port


def test_import_refit_recommend_and_status(deployment):
    rows = [f"{e['user']}\t{e['track']}\t3" for e in two_groups()]
    Path("plays.tsv").write_text("\n".join(["who\twhat\thowmany", *rows, rows[0]]))
    deployment.start("stream", refit_growth=0)
    for _ in range(2):
        imported = deployment.json(
            "import", "plays.tsv", "--user", "who", "--track", "what", "--count", "howmany"
        )
        assert (imported["events"], deployment.list("jazz0")["events"]) == (480, 8)

    assert deployment.json("refit", "--once", "--set", "factors=4")["recipe"]["factors"] == 4
    assert deployment.json("recommend", "jazz0", "--list", "up-next") == deployment.list("jazz0", "up-next")
    assert deployment.list("jazz0")["tracks"][0] in deployment.run("recommend", "jazz0").stdout
    assert deployment.json("recommend", "stranger")["source"] == "trending"
    status = deployment.json("status")
    assert [status[name] for name in ("lag", "users", "model", "tracks", "processors")] == [0, 60, 1, 40, 1]
    assert status["last_refit"] in deployment.run("status").stdout
    assert status["warnings"] == ["No `segue refit` is running."]


def test_an_import_larger_than_the_embedded_broker_keeps_is_whole(deployment):
    with Path("big.csv").open("w") as file:
        file.write("user,track,time\n")
        file.writelines(f"u{n % 10},{'t' * 400}{n % 50},{1_400_000_000 + n}\n" for n in range(70_000))
    deployment.start("stream")
    assert deployment.json("import", "big.csv")["events"] == 70_000
    assert {deployment.list(f"u{n}")["events"] for n in range(10)} == {7000}


@pytest.mark.parametrize(
    "command", [["status"], ["stream"], ["refit"], ["recommend", "u"]], ids=lambda c: c[0]
)
def test_an_unreachable_redis_is_named(command):
    port = free_port()
    result = run_segue(*command, "--redis", f"redis://127.0.0.1:{port}", "--kafka", f"127.0.0.1:{port}")
    assert result.returncode == 1
    assert f"Cannot use Redis at 127.0.0.1:{port}" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("command", [["status"], ["stream"], ["import", "a.csv"]], ids=lambda c: c[0])
def test_an_unreachable_kafka_is_named(command, redis_server):
    Path("a.csv").write_text("user,track\nu,t\n")
    port = free_port()
    result = run_segue(*command, "--redis", redis_server.url, "--kafka", f"127.0.0.1:{port}")
    assert result.returncode == 1
    assert f"Kafka at 127.0.0.1:{port}" in result.stderr
    assert "Traceback" not in result.stderr
