"""Compares the management API with RabbitMQ's, and reports what differs without being listed."""

import argparse
import asyncio
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import admin
import launch
import migration
import steps
from api import Api

import brokers


async def compare(options: argparse.Namespace) -> list[str]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(brokers.scratch_folder()))
        ours = await launch.shardmq(stack, folder)
        if options.rabbitmq:
            theirs = Api.at(options.rabbitmq)
            stack.callback(theirs.clear)
        else:
            theirs = await launch.rabbitmq(
                stack, folder, options.rabbitmq_prefix, "rabbitmq_management"
            )
        problems = await steps.run(theirs, ours)
        return problems + await migration.run(theirs, ours) + admin.run(theirs, ours)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    launch.add_options(parser)
    problems = asyncio.run(compare(parser.parse_args()))
    print("\n".join(problems) or "no differences but those listed")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
