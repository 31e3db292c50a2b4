"""Starts and stops the two brokers, on loopback."""

import asyncio
import fcntl
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from driver import Session

RABBITMQ_VERSION = "4.2.5"
START_SECONDS = 120

reservations: list[socket.socket] = []


@asynccontextmanager
async def running(command: list[str], log: Path, **env: str) -> AsyncIterator[subprocess.Popen]:
    """Ends the process with all that it started, and shows its log if it ended by itself."""
    with log.open("w") as output:
        process = await asyncio.to_thread(
            subprocess.Popen,
            command,
            stdout=output,
            stderr=output,
            env=os.environ | env,
            process_group=0,
        )
    try:
        yield process
    finally:
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} ended by itself:\n{log.read_text()[-4000:]}")
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """In memory, because syncs would only slow the test down."""
    return tempfile.TemporaryDirectory(dir="/dev/shm", prefix="differential-")


@asynccontextmanager
async def shardmq(binary: str) -> AsyncIterator[str]:
    """Yields the URL of a new broker on four shards."""
    with scratch_folder() as folder:
        log = Path(folder, "log")
        command = [binary, "serve", "--shards=4", f"--data-dir={folder}/data", "--spin=0"]
        command += ["--log-format=json", "--amqp=127.0.0.1:0", "--http=127.0.0.1:0"]
        async with running(command, log) as process:
            async with asyncio.timeout(START_SECONDS):
                while process.poll() is None and '"message":"ready"' not in log.read_text():
                    await asyncio.sleep(0.05)
            line = next(line for line in log.read_text().splitlines() if '"amqp"' in line)
            yield f"amqp://{json.loads(line)['address']}"


def reserve_port() -> int:
    """A server can listen on it, but until this process ends the kernel picks it for nobody else."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    reservation.bind(("127.0.0.1", 0))
    reservations.append(reservation)
    return reservation.getsockname()[1]


def install_rabbitmq(prefix: Path) -> None:
    """Runs that start side by side install it once, and none uses it before it is whole."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (prefix / "bin/rabbitmq-server").exists():
            return
        if not shutil.which("micromamba"):
            raise RuntimeError("install micromamba, or name a running RabbitMQ with --rabbitmq")
        install = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"]
        subprocess.run([*install, f"rabbitmq-server={RABBITMQ_VERSION}"], check=True)


@asynccontextmanager
async def rabbitmq(prefix: Path, data: Path | None = None) -> AsyncIterator[str]:
    """Yields the URL of a new RabbitMQ, installed under `prefix` on first use."""
    await asyncio.to_thread(install_rabbitmq, prefix)
    with scratch_folder() as folder:
        port, erlang_port, mapper_port = (reserve_port() for _ in range(3))
        Path(folder, "plugins").write_text("[rabbitmq_consistent_hash_exchange].")
        Path(folder, "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{port}\n"
            "distribution.listener.interface = 127.0.0.1\n"
            "log.console = true\nlog.console.level = critical\nlog.file = false\n"
        )
        env = {
            "PATH": f"{prefix}/bin:{os.environ['PATH']}",
            "HOME": folder,
            "LC_ALL": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(mapper_port),
            "RABBITMQ_NODENAME": "differential@localhost",
            "RABBITMQ_DIST_PORT": str(erlang_port),
            "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "RABBITMQ_MNESIA_BASE": str(data or f"{folder}/data"),
            "RABBITMQ_LOG_BASE": folder,
            # One scheduler that never spins is cheap, and runs processes in a repeatable order.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
        }
        # Erlang would otherwise start a port mapper that outlives the test.
        async with (
            running([f"{prefix}/bin/epmd"], Path(folder, "epmd.log"), **env),
            running([f"{prefix}/bin/rabbitmq-server"], Path(folder, "log"), **env) as process,
        ):
            async with asyncio.timeout(START_SECONDS):
                while process.poll() is None and not is_listening(port):
                    await asyncio.sleep(0.1)
            yield f"amqp://127.0.0.1:{port}"


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@asynccontextmanager
async def log_fence(url: str) -> AsyncIterator[str]:
    """Yields the name of a quorum queue for `Session` to make round trips through."""
    name = f"differential-{secrets.token_hex(5)}"
    declare = {"method": "queue.declare", "queue": name, "durable": True}
    declare["arguments"] = {"x-queue-type": ["S", "quorum"]}
    async with Session(url) as session:
        await session.perform({"on": 1, "do": [declare]})
        yield name
