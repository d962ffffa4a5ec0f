"""The compose file, as far as it can be tested without a container engine."""

import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml
from deployment import SEGUE, eventually, run_segue

from segue_cli.local.ports import free_port
from segue_cli.local.process import Process

FILE = Path(__file__).parents[2] / "docker-compose.yml"
SERVICES = yaml.safe_load(FILE.read_text())["services"]


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_compose_accepts_the_file():
    subprocess.run(["docker-compose", "-f", FILE, "--profile", "demo", "config", "--quiet"], check=True)


@pytest.mark.apache_kafka
def test_each_service_runs_with_its_own_command_and_environment(deployment, tmp_path):
    local = {"kafka:19092": deployment.settings.kafka, "redis://redis:6379/0": deployment.settings.redis}
    url, key = f"http://127.0.0.1:{free_port()}", tmp_path / "api-key"
    local |= {"http://0.0.0.0:8080": url, "${SEGUE_API_KEY:-}": "", "/home/segue/keys/api-key": str(key)}
    ours = {name: service for name, service in SERVICES.items() if "build" in service}
    checks, processes = [], []
    for name, service in ours.items():
        env = {variable: local.get(value, value) for variable, value in service["environment"].items()}
        env["SEGUE_PREFIX"] = deployment.settings.prefix
        if check := service.get("healthcheck"):
            checks.append((check["test"][2:], env))
            assert run_segue(*check["test"][2:], env=env).returncode == 1
        for replica in range(service.get("deploy", {}).get("replicas", 1)):
            process = Process(name, [*SEGUE, *service["command"][1:]], tmp_path / f"{name}{replica}.log", env)
            processes.append(deployment.enter_context(process))

    eventually(lambda: deployment.list("you").get("source") == "personal")
    deployment.wait_until_running("stream", 2)
    for arguments, env in checks:
        eventually(lambda a=arguments, e=env: run_segue(*a, env=e).returncode == 0)
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        assert http.get("/v1/status").status_code == 401
        http.headers["Authorization"] = f"Bearer {key.read_text().strip()}"
        assert http.get("/v1/status").json()["processors"] == 2
    assert all(process.alive for process in processes)
