"""Starts each broker with its management API. Its data stays in the folder that it is given."""

import argparse
import asyncio
import os
from contextlib import AsyncExitStack
from pathlib import Path

from api import Api

import brokers


async def when_listening(port: int) -> Api:
    async with asyncio.timeout(brokers.START_SECONDS):
        while not brokers.is_listening(port):
            await asyncio.sleep(0.1)
    return Api("127.0.0.1", port)


async def shardmq(stack: AsyncExitStack, folder: Path) -> Api:
    port = brokers.reserve_port()
    command = [os.environ["SHARDMQ"], "serve", "--shards=4", f"--data-dir={folder}/data"]
    command += [f"--amqp=127.0.0.1:{brokers.reserve_port()}", f"--http=127.0.0.1:{port}"]
    await stack.enter_async_context(brokers.running(command, folder / "log"))
    return await when_listening(port)


async def rabbitmq(stack: AsyncExitStack, folder: Path, prefix: Path, plugins: str) -> Api:
    port = brokers.reserve_port()
    listener = f'{{tcp_config, [{{ip, "127.0.0.1"}}, {{port, {port}}}]}}'
    (folder / "advanced.config").write_text(f"[{{rabbitmq_management, [{listener}]}}].\n")
    os.environ["RABBITMQ_ADVANCED_CONFIG_FILE"] = f"{folder}/advanced.config"
    os.environ["RABBITMQ_ENABLED_PLUGINS"] = plugins
    await stack.enter_async_context(brokers.rabbitmq(prefix, folder / "rabbitmq"))
    return await when_listening(port)


def add_options(parser: argparse.ArgumentParser) -> None:
    installed = Path(os.environ["DIFFERENTIAL_DIR"], f"rabbitmq-{brokers.RABBITMQ_VERSION}")
    add = parser.add_argument
    add(
        "--rabbitmq",
        metavar="URL",
        help="a running one, such as http://guest:guest@localhost:15672",
    )
    add("--rabbitmq-prefix", type=Path, default=installed, help="where to install one")
