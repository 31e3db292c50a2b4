"""Takes both brokers through `steps.txt`."""

import asyncio
import time
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import quote

from api import Api, own
from fields import ADDED, LEFT_OUT, OTHERWISE

# RabbitMQ's figures trail what happens by up to two rounds of five seconds.
STATISTICS_SECONDS = 20


def is_listed(table: dict[str, str], path: str, field: str) -> bool:
    segments = path.partition("?")[0].split("/")
    names = table.get(
        segments[-1 if segments[-1] in ("connections", "channels") else 0], ""
    ).split()
    return any(fnmatchcase(field, name) or fnmatchcase(field, f"{name}.*") for name in names)


def kind(value: Any) -> type:
    return int if isinstance(value, float) else type(value)


def compare(theirs: Any, ours: Any, path: str, exact: bool, field: str = "") -> Iterator[str]:
    if is_listed(OTHERWISE, path, field):
        return
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for name in sorted(theirs | ours):
            inner = f"{field}.{name}".lstrip(".")
            if name in theirs and name in ours:
                yield from compare(theirs[name], ours[name], path, exact, inner)
            elif not is_listed(ADDED if name in ours else LEFT_OUT, path, inner):
                yield f"{'added' if name in ours else 'left out'}: {inner}"
    elif isinstance(theirs, list) and isinstance(ours, list):
        if exact and len(theirs) != len(ours):
            yield f"{field or 'the list'}: RabbitMQ has {theirs}, shardmq {ours}"
        for pair in list(zip(theirs, ours, strict=False))[: None if exact else 1]:
            yield from compare(*pair, path, exact, field)
    elif theirs != ours if exact else kind(theirs) != kind(ours):
        yield f"{field or 'the answer'}: RabbitMQ has {theirs!r}, shardmq {ours!r}"


def take(line: str, brokers: dict[Api, dict[str, str]]) -> list[str]:
    login = None
    if line.startswith("@"):
        login, line = line.split(" ", 1)
    mode, method, path, *body = line.split(" ", 3)
    (their_status, theirs), (our_status, ours) = (
        (api.login(*login.split(":")) if login else api).send(method, path.format(**names), *body)
        for api, names in brokers.items()
    )
    if their_status != our_status:
        return [f"RabbitMQ answers {their_status} {theirs}, shardmq {our_status} {ours}"]
    if their_status >= 400 and mode != "fields":
        theirs, ours = (theirs or ours)["error"], ours["error"]
    elif mode == "own":
        theirs, ours = (
            sorted(own(it), key=lambda item: item.get("name", "")) for it in (theirs, ours)
        )
    return list(compare(theirs, ours, path, exact=mode != "fields"))


async def make_traffic(api: Api) -> dict[str, str]:
    """Returns the names that this broker has made up."""
    connection = await api.connect("@ann", "secret", "@v")
    await connection.open_channel(1)
    connection.send(1, {"method": "basic.consume", "queue": "q", "consumer": "c"})
    publish = {"exchange": "t", "key": "a.# ~é", "properties": {}, "body": "hello"}
    connection.send(1, {"method": "basic.publish", **publish})
    connection.send(1, {"method": "basic.publish", **publish, "exchange": "", "key": "q"})
    connection.ask(1, "q")
    await connection.replies()
    async with asyncio.timeout(STATISTICS_SECONDS):
        while not (channels := api.must("GET", "vhosts/@v/channels")):
            await asyncio.sleep(0.5)
    names = {
        "node": api.must("GET", "overview")["node"],
        "connection": channels[0]["connection_details"]["name"],
        "channel": channels[0]["name"],
    }
    return {key: quote(name, safe="") for key, name in names.items()}


async def run(rabbitmq: Api, shardmq: Api) -> list[str]:
    brokers: dict[Api, dict[str, str]] = {rabbitmq: {}, shardmq: {}}
    problems, settled_at, count = [], 0.0, 0
    for line in Path(__file__).with_name("steps.txt").read_text(encoding="utf-8").splitlines():
        if line == "connect":
            brokers = {api: await make_traffic(api) for api in brokers}
            settled_at = time.monotonic() + STATISTICS_SECONDS
        elif line and not line.startswith("#"):
            while (found := take(line, brokers)) and time.monotonic() < settled_at:
                await asyncio.sleep(1)
            problems += [f"{line[:100]}\n    {problem}" for problem in found]
            count += 1
    print(f"compared {count} requests")
    return problems
