"""A Dask scheduler and its workers as processes on this machine, on loopback and with no dashboard."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from distributed import Client

from segue_cli.local.ports import HOST, free_port
from segue_cli.local.process import Process

# Dask starts an HTTP server even without a dashboard, so that is bound to loopback too.
_LOCAL = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
_START_SECONDS = 120


class Cluster(NamedTuple):
    address: str
    scheduler: Process
    workers: list[Process]

    def wait(self) -> None:
        """Start any worker that has died, and return once the scheduler has them all."""
        for worker in self.workers:
            worker.start()
        with Client(self.address, timeout=_START_SECONDS, set_as_default=False) as client:
            client.wait_for_workers(len(self.workers), _START_SECONDS)


@contextmanager
def dask_cluster(folder: Path, workers: int, threads: int = 1) -> Iterator[Cluster]:
    def process(name: str, kind: str, *options: str) -> Process:
        command = [sys.executable, "-m", f"distributed.cli.dask_{kind}", *_LOCAL, *options]
        return Process(
            name, command, folder / f"{name}.log", {"DASK_TEMPORARY_DIRECTORY": str(folder)}, grace=0
        )

    port = free_port()
    address = f"tcp://{HOST}:{port}"
    options = address, "--nthreads", str(threads), "--no-nanny", "--memory-limit", "0"
    cluster = Cluster(
        address,
        process("scheduler", "scheduler", "--port", str(port)),
        [process(f"worker-{number}", "worker", *options) for number in range(workers)],
    )
    with ExitStack() as stack:
        for member in (cluster.scheduler, *cluster.workers):
            stack.enter_context(member)
        cluster.wait()
        yield cluster
