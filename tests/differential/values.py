"""Random arguments and messages."""

import random
from collections.abc import Sequence
from typing import Any

from codec import Data
from model import REPLY_TO

QUEUES = ["@q0", "@q1", "@q2", "@q3"]
EXCHANGES = ["@x0", "@x1", "@x2"]
KEYS = ["a", "a", "b", "a.b", "a.b.c", ""]
PATTERNS = ["#", "#", "a", "a.*", "*.b", "a.#", "#.c", "*", "*.*.#", ""]
HASH = "x-consistent-hash"
SHORT_MS = 40
LONG_MS = [3_600_000, 2**31, 2**32 + 5, 315_360_000_000]
WIDTHS = {
    "b": range(-(2**7), 2**7),
    "B": range(2**8),
    "s": range(-(2**15), 2**15),
    "u": range(2**16),
    "I": range(-(2**31), 2**31),
    "i": range(2**32),
    "l": range(-(2**63), 2**63),
}
# Each sequence uses only some features, so that those it has meet often. These are the odds.
FEATURES = {
    "dead letters": 0.75,
    "ring": 0.25,
    "ttl": 0.45,
    "expiration": 0.35,
    "limits": 0.5,
    "priorities": 0.3,
    "consumer priorities": 0.25,
    "single active": 0.2,
    "competing": 0.3,
    "shared prefetch": 0.12,
    "alternates": 0.3,
    "hash": 0.1,
    "cc": 0.25,
    "forgery": 0.15,
    "transactions": 0.2,
    "replies": 0.12,
    "temporary": 0.25,
    "quorum": 0.1,
    "timers": 0.04,
}
# For redeclares and invalid declares, whose queues live no longer than the step.
ODD_ARGUMENTS = {
    "x-message-ttl": [-1, 0, 60_000, 315_360_000_001, "1000", 1.5],
    "x-expires": [-1, 0, 3_600_000, 315_360_000_001, "1000"],
    "x-max-length": [-1, 0, 7, "2", True],
    "x-max-length-bytes": [-1, 0, 77, "2", 2.0],
    "x-overflow": ["drop-head", "reject-publish", "reject-publish-dlx", "drop-tail", 1],
    "x-dead-letter-exchange": ["", "@x0", 1, True],
    "x-dead-letter-routing-key": ["a", 1],
    "x-dead-letter-strategy": ["at-most-once", "at-least-once", "twice", 1],
    "x-max-priority": [-1, 0, 7, 255, 256, "5"],
    "x-single-active-consumer": [True, False, 1, "true"],
    "x-queue-type": ["classic", "quorum", "other", 1],
    "x-delivery-limit": [-1, 0, 7, "2"],
    "x-unknown": [1, "a"],
}


def text(value: str) -> list[Any]:
    return ["S", value]


def texts(values: Sequence[str]) -> list[Any]:
    return ["A", [text(value) for value in values]]


class Dice(random.Random):
    """The random choices of one sequence."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.features = {name for name, odds in FEATURES.items() if self.chance(odds)}
        self.ring_size = self.choice([1, 2, 2, 2, 3])
        if "timers" in self.features:
            # What a limit drops would depend on how much has expired by then.
            self.features.discard("limits")
        if "priorities" in self.features:
            # Whether a message is overtaken before it expires would be a matter of time.
            self.features -= (
                {"timers", "ttl", "expiration"} if "quorum" in self.features else {"timers"}
            )

    def chance(self, odds: float) -> bool:
        return self.random() < odds

    def uses(self, feature: str, odds: float = 1) -> bool:
        return feature in self.features and self.chance(odds)

    def flags(self, **odds: float) -> Data:
        return {name: True for name, each in odds.items() if self.chance(each)}

    def typed(self, value: bool | float | str) -> list[Any]:
        if type(value) is int:
            return [self.choice([letter for letter in WIDTHS if value in WIDTHS[letter]]), value]
        return [{bool: "t", float: "d", str: "S"}[type(value)], value]

    def table(self, values: Data) -> Data:
        return {name: self.typed(value) for name, value in values.items()}

    def ttl(self) -> int:
        if self.uses("timers", 0.7):
            return SHORT_MS
        return 0 if self.chance(0.65) else self.choice(LONG_MS)

    def queue_declare(self, name: str) -> Data:
        values: Data = {}
        flags = self.flags(durable=0.4)
        is_quorum = self.uses("quorum", 0.4)
        if is_quorum:
            flags, values["x-queue-type"] = {"durable": True}, "quorum"
            if self.chance(0.6):
                values["x-delivery-limit"] = self.choice([0, 1, 1, 2])
        elif self.chance(0.1):
            values["x-queue-type"] = "classic"
        if not is_quorum and self.uses("temporary"):
            flags |= self.flags(exclusive=0.3, auto_delete=0.35)
        if self.uses("ring") and name in QUEUES:
            following = QUEUES[(QUEUES.index(name) + 1) % self.ring_size]
            values |= {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": following}
        elif self.uses("dead letters", 0.7):
            values |= self.dead_lettering(name)
        if self.uses("ttl", 0.4) or self.uses("timers", 0.4):
            values["x-message-ttl"] = self.ttl()
        if self.uses("ttl", 0.15):
            values["x-expires"] = self.choice(LONG_MS)
        if self.uses("limits", 0.55):
            values |= self.limits()
        if is_quorum and "x-dead-letter-exchange" in values and self.chance(0.15):
            values |= {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
        if is_quorum and self.has_loose_limits(values):
            values = {key: value for key, value in values.items() if "max-length" not in key}
        if not is_quorum and self.uses("priorities", 0.6):
            values["x-max-priority"] = self.choice([1, 2, 3, 5, 10])
        if self.uses("single active", 0.6):
            values["x-single-active-consumer"] = self.chance(0.9)
        return {"method": "queue.declare", "queue": name, **flags, "arguments": self.table(values)}

    def has_loose_limits(self, values: Data) -> bool:
        """RabbitMQ's quorum queues refuse publishes late, and apply a TTL of 0 a moment late."""
        expires = values.get("x-message-ttl") == 0 or "expiration" in self.features
        return expires or values.get("x-overflow") == "reject-publish"

    def dead_lettering(self, source: str) -> Data:
        if self.chance(0.55):
            others = [name for name in QUEUES[:3] if name != source or self.chance(0.3)]
            return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": self.choice(others)}
        values = {"x-dead-letter-exchange": self.choice([*EXCHANGES[:2] * 4, EXCHANGES[2], ""])}
        if self.chance(0.4):
            values["x-dead-letter-routing-key"] = self.choice(KEYS)
        return values

    def limits(self) -> Data:
        values: Data = {}
        if self.chance(0.7):
            values["x-max-length"] = self.choice([0, 1, 1, 2, 2, 3])
        if not values or self.chance(0.2):
            values["x-max-length-bytes"] = self.choice([0, 10, 20, 30, 50])
        if self.chance(0.65):
            values["x-overflow"] = self.choice(ODD_ARGUMENTS["x-overflow"][:3])
        return values

    def odd_argument(self) -> Data:
        name = self.choice(list(ODD_ARGUMENTS))
        return {name: self.typed(self.choice(ODD_ARGUMENTS[name]))}

    def exchange_declare(self, name: str) -> Data:
        kind = self.choice(["direct", "direct", "fanout", "fanout", "topic", "topic", "headers"])
        values: Data = {}
        if self.uses("hash", 0.5):
            kind = HASH
            if self.chance(0.2):
                values["hash-header"] = "h"
            if self.chance(0.25):
                values["hash-property"] = self.choice(["message_id", "timestamp", "app_id"])
        if self.uses("alternates", 0.6):
            values["alternate-exchange"] = self.choice(EXCHANGES)
        flags = self.flags(durable=0.3, internal=0.03, nowait=0.05)
        if self.uses("temporary", 0.3):
            flags["auto_delete"] = True
        declare = {"method": "exchange.declare", "exchange": name, "type": kind}
        return {**declare, **flags, "arguments": self.table(values)}

    def matchable_headers(self) -> Data:
        names = [name for name in ("h", "i", "x-j") if self.chance(0.5)]
        return self.table({name: self.choice([1, 1, "v"]) for name in names})

    def binding(self, kind: str) -> Data:
        if kind == HASH:
            return {"key": self.choice(["1", "1", "2", "10", "10", "a", ""])}
        if kind != "headers":
            return {"key": self.choice(PATTERNS if kind == "topic" else KEYS)}
        arguments = self.matchable_headers()
        if self.chance(0.8):
            modes = ["all", "any", "any", "all-with-x", "any-with-x"]
            arguments["x-match"] = self.typed(self.choice(modes * 5 + ["some", 1]))
        return {"key": "", "arguments": arguments}

    def forged_deaths(self) -> list[Any]:
        if self.chance(0.15):
            return self.choice([text("none"), ["A", []], texts(["none"]), ["I", 1]])
        deaths = [
            {
                "count": ["l", self.randint(1, 5)],
                "reason": text(self.choice(["expired", "rejected", "maxlen"])),
                "queue": text(queue),
                "time": ["T", 1000],
                "exchange": text(""),
                "routing-keys": texts([self.choice(KEYS)]),
            }
            for queue in self.sample(QUEUES, self.randint(1, 2))
        ]
        return ["A", [["F", death] for death in deaths]]

    def properties(self) -> Data:
        properties: Data = {}
        headers = self.matchable_headers() if self.chance(0.4) else {}
        for name in ("CC", "BCC"):
            if self.uses("cc", 0.4):
                headers[name] = texts(self.choices(KEYS + QUEUES, k=self.choice([0, 1, 1, 2])))
        if self.uses("forgery", 0.4):
            headers["x-death"] = self.forged_deaths()
        if self.uses("forgery", 0.1):
            name = self.choice(["x-first-death-queue", "x-last-death-reason", "x-delivery-count"])
            headers[name] = self.typed(self.choice([3, "forged"]))
        if headers or self.chance(0.05):
            properties["headers"] = headers
        if self.chance(0.4):
            properties["delivery_mode"] = self.choice([1, 2, 2])
        if self.uses("priorities", 0.8):
            properties["priority"] = self.choice([0, 1, 2, 3, 4, 5, 9, 255])
        if self.uses("expiration", 0.4) or self.uses("timers", 0.3):
            properties["expiration"] = str(self.ttl())
        if self.chance(0.1):
            properties |= {"content_type": "text/plain", "content_encoding": "utf-8", "type": "t"}
            properties |= {"correlation_id": "c", "message_id": "m", "timestamp": 7, "app_id": "p"}
        return properties

    def bad_properties(self) -> Data:
        return self.choice(
            [
                {"expiration": self.choice(["", "soon", "-1", "1.5", "315360000001", " 1"])},
                {"headers": {self.choice(["CC", "BCC"]): self.typed(self.choice(["a", 1]))}},
                {"headers": {"CC": ["A", [["I", 1], text("a")]]}},
                {"reply_to": REPLY_TO},
            ]
        )

    def body(self, label: str) -> str:
        if self.chance(0.03):
            return self.choice(["", label.ljust(1500, ".")])
        return label.ljust(self.choice([5, 10, 10, 15]), ".")
