"""Compares the management API with RabbitMQ's, and reports what differs without being listed."""

import argparse
import asyncio
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import admin
import migration
import steps
from api import Api

import brokers


async def when_listening(port: int) -> Api:
    async with asyncio.timeout(brokers.START_SECONDS):
        while not brokers.is_listening(port):
            await asyncio.sleep(0.1)
    return Api("127.0.0.1", port)


async def start_shardmq(stack: AsyncExitStack, folder: Path) -> Api:
    [port] = brokers.free_ports(1)
    command = [os.environ["SHARDMQ"], "serve", "--shards=4", f"--data-dir={folder}/data"]
    command += ["--amqp=127.0.0.1:0", f"--http=127.0.0.1:{port}"]
    await stack.enter_async_context(brokers.running(command, folder / "log"))
    return await when_listening(port)


async def start_rabbitmq(stack: AsyncExitStack, folder: Path, prefix: Path) -> Api:
    [port] = brokers.free_ports(1)
    listener = f'{{tcp_config, [{{ip, "127.0.0.1"}}, {{port, {port}}}]}}'
    (folder / "advanced.config").write_text(f"[{{rabbitmq_management, [{listener}]}}].\n")
    os.environ["RABBITMQ_ADVANCED_CONFIG_FILE"] = f"{folder}/advanced.config"
    os.environ["RABBITMQ_ENABLED_PLUGINS"] = "rabbitmq_management"
    await stack.enter_async_context(brokers.rabbitmq(prefix))
    return await when_listening(port)


async def compare(options: argparse.Namespace) -> list[str]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(brokers.scratch_folder()))
        ours = await start_shardmq(stack, folder)
        if options.rabbitmq:
            theirs = Api.at(options.rabbitmq)
            stack.callback(theirs.clear)
        else:
            theirs = await start_rabbitmq(stack, folder, options.rabbitmq_prefix)
        problems = await steps.run(theirs, ours)
        return problems + await migration.run(theirs, ours) + admin.run(theirs, ours)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    installed = Path(os.environ["DIFFERENTIAL_DIR"], f"rabbitmq-{brokers.RABBITMQ_VERSION}")
    add = parser.add_argument
    add(
        "--rabbitmq",
        metavar="URL",
        help="a running one, such as http://guest:guest@localhost:15672",
    )
    add("--rabbitmq-prefix", type=Path, default=installed, help="where to install one")
    problems = asyncio.run(compare(parser.parse_args()))
    print("\n".join(problems) or "no differences but those listed")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
