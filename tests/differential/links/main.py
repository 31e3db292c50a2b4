"""Links between shardmq and RabbitMQ, and a migration from one to the other and back."""

import argparse
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

import faults
import guide
import launch
import sources
import speed
from api import Api
from sites import Site

import brokers

PLUGINS = "rabbitmq_shovel_management,rabbitmq_federation,rabbitmq_federation_management"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    launch.add_options(parser)
    parser.add_argument("--kill-rabbitmq", action="store_true", help="which takes a minute more")
    parser.add_argument("--speed", type=int, metavar="N", help="only time N x 10,000 messages")
    options = parser.parse_args()
    if options.rabbitmq and options.kill_rabbitmq:
        parser.error("only a RabbitMQ that this starts can be killed")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(brokers.scratch_folder()))

        async def start_rabbitmq(stack: AsyncExitStack) -> Api:
            if options.rabbitmq:
                return Api.at(options.rabbitmq)
            return await launch.rabbitmq(stack, folder, options.rabbitmq_prefix, PLUGINS)

        ours = Site("shardmq", lambda stack: launch.shardmq(stack, folder))
        theirs = Site("rabbitmq", start_rabbitmq)
        for site in (ours, theirs):
            stack.callback(site.kill)
            site.start()
        if options.rabbitmq:
            stack.callback(theirs.api.clear)
        if options.speed:
            return speed.run(ours, theirs, options.speed)
        victims = [None, ours, None, ours] + [theirs, None, theirs] * options.kill_rabbitmq
        faults.run(ours, theirs, victims)
        sources.run(ours, theirs)
        # The guide moves a whole broker, which must therefore be this run's own.
        if not options.rabbitmq:
            guide.run(ours, theirs, folder)


if __name__ == "__main__":
    main()
