"""Sends seeded random sequences to RabbitMQ and to shardmq, and reports where they differ."""

import argparse
import asyncio
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path

import brokers
import tally
from comparison import report
from transcripts import Cache, Transcript, comparable, record, replay

# How often a seed that differs is recorded again, in case RabbitMQ was caught in mid-step.
RECORDINGS = 2


class Run:
    def __init__(self, options: argparse.Namespace, stack: AsyncExitStack) -> None:
        self.options, self.stack = options, stack
        self.cache = Cache(options.cache)
        self.counts: Counter[str] = Counter()
        self.starting = asyncio.Lock()
        self.reference: tuple[str, str] | None = None

    async def record(self, seed: int) -> Transcript:
        """Starts RabbitMQ on first use, so that a run from the cache needs none."""
        async with self.starting:
            if self.reference is None:
                enter, options = self.stack.enter_async_context, self.options
                url = options.rabbitmq or await enter(brokers.rabbitmq(options.rabbitmq_prefix))
                self.reference = url, await enter(brokers.log_fence(url))
        recording = await record(seed, *self.reference)
        self.cache.store(seed, recording)
        return comparable(seed, recording)

    async def check(self, seed: int, url: str) -> None:
        transcript = self.cache.load(seed) or await self.record(seed)
        difference = await replay(transcript, url)
        for _ in range(RECORDINGS if difference else 0):
            earlier, transcript = transcript, await self.record(seed)
            # A difference stands once RabbitMQ repeats itself, even if shardmq would not.
            if transcript[: difference[0] + 1] == earlier[: difference[0] + 1]:
                break
            self.counts["sequences: recorded differently the next time"] += 1
            if not (difference := await replay(transcript, url)):
                break
        if difference:
            print(report(seed, transcript, *difference), flush=True)
        self.counts += tally.count(transcript)
        self.counts["sequences: differ" if difference else "sequences: agree"] += 1

    async def work(self, seeds: Iterator[int], url: str) -> None:
        for seed in seeds:
            await self.check(seed, url)


def seed_list(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        first, _, end = part.partition("..")
        seeds += range(int(first), int(end or int(first) + 1))
    if not seeds:
        raise argparse.ArgumentTypeError("the range is empty")
    return seeds


def parse_options() -> argparse.Namespace:
    work = Path(os.environ["DIFFERENTIAL_DIR"])
    version = f"rabbitmq-{brokers.RABBITMQ_VERSION}"
    parser = argparse.ArgumentParser(prog="tests/differential/run", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=seed_list, default="0..200", help="such as 7,100..200; the end is left out")
    add("--jobs", type=int, default=16, help="how many sequences run at once")
    add("--cache", type=Path, default=work / "transcripts", help="for RabbitMQ's transcripts")
    add("--rabbitmq", metavar="URL", help="a running one, with the consistent-hash plugin")
    add("--rabbitmq-prefix", type=Path, default=work / version, help="where to install one")
    return parser.parse_args()


async def main(options: argparse.Namespace) -> int:
    started = time.monotonic()
    # Cancelling unwinds the stack, which stops the brokers.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(brokers.shardmq(os.environ["SHARDMQ"]))
        run, seeds = Run(options, stack), iter(options.seeds)
        async with asyncio.TaskGroup() as group:
            for _ in range(options.jobs):
                group.create_task(run.work(seeds, url))
    print(f"{tally.summary(run.counts)}\ntook {time.monotonic() - started:.0f} s")
    return 1 if run.counts["sequences: differ"] else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(parse_options())))
