"""Moves what `steps.txt` left on RabbitMQ to a new shardmq, and from there back again."""

import json
from typing import Any

from api import Api, own

LOGINS = {"@ann": "secret", "@bob": "test12", "@cy": "test12"}


def export(api: Api) -> dict[str, Any]:
    whole = api.must("GET", "definitions")
    return {key: own(it) if isinstance(it, list) else it for key, it in whole.items()}


def contents(file: dict[str, Any]) -> set[str]:
    lists = ((key, items) for key, items in file.items() if isinstance(items, list))
    return {f"{key}: {json.dumps(it, sort_keys=True)}" for key, items in lists for it in items}


async def move(source: Api, target: Api, label: str) -> list[str]:
    file = export(source)
    problems = [f"{label}: there are no {key} to move" for key in file if file[key] == []]
    target.must("POST", "definitions", file)
    for user, password in LOGINS.items():
        target.login(user, password).must("GET", "whoami")
    (await target.connect("@bob", "test12", "@v")).transport.close()
    before, after = contents(file), contents(export(target))
    print(f"moved {len(before)} definitions {label}")
    problems += [f"{label}, lost\n    {item}" for item in sorted(before - after)]
    return problems + [f"{label}, gained\n    {item}" for item in sorted(after - before)]


async def run(rabbitmq: Api, shardmq: Api) -> list[str]:
    shardmq.clear()
    problems = await move(rabbitmq, shardmq, "from RabbitMQ")
    rabbitmq.clear()
    return problems + await move(shardmq, rabbitmq, "to RabbitMQ")
