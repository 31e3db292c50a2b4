"""The sequence of a seed.

Each step is drawn from the seed and the outcomes before it, so that it can name a delivery that
really happened. Brokers that agree get the same sequence.
"""

from collections.abc import Callable, Iterator

from codec import Data
from listed import is_listed
from model import REPLY_TO, Channel, Model, argument
from races import is_racy
from values import EXCHANGES, HASH, KEYS, QUEUES, SHORT_MS, Dice, text

Methods = list[Data] | None
LAYOUTS = [[1, 2], [1, 2, 3], [1, 11], [1, 2, 11]]
# These move no message unless they close the channel, so there is nothing to wait for.
STILL = ("exchange.", "queue.bind", "queue.unbind", "queue.declare", "confirm.", "tx.select")


class Sequence:
    """Iterate for the steps, and report the outcome of each to `accepts`."""

    def __init__(self, seed: int) -> None:
        self.seed, self.dice, self.model = seed, Dice(seed), Model()
        self.layout = self.dice.choice(LAYOUTS)
        self.on = self.layout[0]
        self.count = 0

    @property
    def channel(self) -> Channel:
        return self.model.channels[self.on]

    def __iter__(self) -> Iterator[Data]:
        dice = self.dice
        opening = [self.new_exchange] * dice.randint(1, 3) + [self.new_queue] * dice.randint(3, 4)
        opening += [self.bind] * dice.randint(3, 5) + [self.select] * dice.randint(1, 2)
        length = dice.randint(20, 34)
        for operation in opening:
            yield from self.draw({operation: 1})
        weights = self.weights()
        for _ in range(length):
            yield from self.draw(weights)
        # What is left in the queues is compared too.
        for on in self.layout:
            channel = self.model.channels[on]
            close = self.step(on, [{"method": "channel.close", "code": 200}])
            if (channel.consumers or channel.held()) and self.is_comparable(close, [on]):
                yield close
        for name in list(self.model.queues):
            if name in self.model.queues and self.model.queues[name].messages:
                drain = {"method": "basic.consume", "queue": name, "consumer": name, "no_ack": True}
                yield self.step(self.model.queues[name].side * 10 + 4, [drain])

    def accepts(self, step: Data, outcome: Data) -> bool:
        """False if a close made the step incomparable. The sequence then ends before it."""
        if not self.is_comparable(step, self.model.closed_by(outcome)):
            return False
        self.model.learn(step, outcome)
        return True

    def is_comparable(self, step: Data, closed: list[int]) -> bool:
        return not (is_listed(self.model, step, closed) or is_racy(self.model, step, closed))

    def weights(self) -> dict[Callable[[], Methods], float]:
        uses = self.dice.uses
        return {
            self.publish: 12 if uses("ring") else 26,
            self.get: 30 if uses("ring") else 14,
            self.consume: 8,
            self.settle: 90 if uses("ring") else 45,
            self.cancel: 3,
            self.prefetch: 3,
            self.recover: 2,
            self.close: 2,
            self.select: 1.5,
            self.end_transaction: 45,
            self.republish: 10 * uses("forgery"),
            self.reply: 35 * uses("replies"),
            self.lapse: 1.5 * uses("timers"),
            self.new_queue: 3,
            self.new_exchange: 0.7,
            self.bind: 3,
            self.unbind: 1,
            self.redeclare_queue: 2.5,
            self.redeclare_exchange: 1,
            self.trial_queue: 1,
            self.remove: 2.5,
            self.mistake: 1.2,
        }

    def draw(self, weights: dict[Callable[[], Methods], float]) -> Iterator[Data]:
        # Dice of its own for each step keep a change to one operation from moving all the rest.
        self.count += 1
        self.dice.seed(self.seed * 1000 + self.count + 2**40)
        for _ in range(20):
            self.on = self.dice.choice(self.layout)
            methods = self.dice.choices(list(weights), list(weights.values()))[0]()
            if not methods:
                continue
            step = self.step(self.on, methods)
            closed = {
                "channel.close": [self.on],
                "connection.close": [on for on in self.layout if on // 10 == self.on // 10],
            }
            if self.is_comparable(step, closed.get(methods[0]["method"], [])):
                yield step
                return

    def step(self, on: int, methods: list[Data]) -> Data:
        step: Data = {"on": on, "do": methods}
        if not methods[-1]["method"].startswith(STILL):
            step["settle"] = True
        if argument(methods[0], "x-expires") == SHORT_MS * 5:
            step |= {"settle": True, "wait": SHORT_MS * 15}
        elif self.dice.uses("timers"):
            step["wait"] = SHORT_MS * 3
        return step

    def some_queue(self) -> str:
        """Nearly always one that this channel can use."""
        usable = [
            name
            for name, queue in self.model.queues.items()
            if "exclusive" not in queue.declare or queue.side == self.on // 10
        ]
        return self.dice.choice(usable if usable and self.dice.chance(0.98) else QUEUES)

    def some_exchange(self) -> str:
        known = list(self.model.exchanges)
        return self.dice.choice(known if known and self.dice.chance(0.98) else EXCHANGES)

    def is_haunted(self, queue: str) -> bool:
        """RabbitMQ would apply what a channel remembers of a deleted queue to its namesake."""
        return queue in self.model.former_quorum_queues or any(
            any(held.queue == queue for held in channel.held())
            or any(queue in targets for _, targets in channel.publishes)
            for channel in self.model.channels.values()
        )

    def new_queue(self) -> Methods:
        free = [q for q in QUEUES if q not in self.model.queues and not self.is_haunted(q)]
        if not free or len(self.model.queues) >= len(QUEUES):
            return None
        declare = self.dice.queue_declare(free[0])
        if "exclusive" in declare and self.dice.chance(0.3):
            declare["queue"] = ""
        return [declare]

    def trial_queue(self) -> Methods:
        declare = self.dice.queue_declare("@trial")
        declare["arguments"] |= self.dice.odd_argument()
        declare |= self.dice.flags(exclusive=0.05, auto_delete=0.05)
        # RabbitMQ takes seconds to make and delete a queue for each of so many priorities.
        if argument(declare, "x-max-priority") == 255:
            return None
        return [declare, {"method": "queue.delete", "queue": "@trial"}]

    def lapse(self) -> Methods:
        if "@lapse" in self.model.queues:
            return None
        arguments = self.dice.table({"x-expires": SHORT_MS * 5})
        return [{"method": "queue.declare", "queue": "@lapse", "arguments": arguments}]

    def redeclare_queue(self) -> Methods:
        dice, name = self.dice, self.some_queue()
        if name not in self.model.queues or dice.chance(0.1):
            return [{"method": "queue.declare", "queue": name, "passive": True}]
        declare = dict(self.model.queues[name].declare)
        arguments = dice.table({key: value for key, (_, value) in declare["arguments"].items()})
        change = dice.random()
        if change < 0.4:
            arguments |= dice.odd_argument()
        elif change < 0.55 and arguments:
            del arguments[dice.choice(list(arguments))]
        elif change < 0.7:
            flag = dice.choice(["durable", "exclusive", "auto_delete"])
            if not declare.pop(flag, False):
                declare[flag] = True
        return [declare | {"arguments": arguments} | dice.flags(passive=0.05)]

    def new_exchange(self) -> Methods:
        free = [name for name in EXCHANGES if name not in self.model.exchanges]
        return [self.dice.exchange_declare(free[0])] if free else None

    def redeclare_exchange(self) -> Methods:
        dice, name = self.dice, self.some_exchange()
        declare = self.model.exchanges.get(name) or dice.exchange_declare(name)
        changes = [
            {},
            {"passive": True, "type": "other"},
            {"type": dice.choice(["direct", "topic", "x-no-such-type"])},
            {dice.choice(["durable", "auto_delete", "internal"]): True},
            {"arguments": {}},
            {"arguments": declare["arguments"] | {"x-unknown": text("a")}},
            {"arguments": dice.table({"alternate-exchange": dice.choice([*EXCHANGES, 1])})},
        ]
        return [declare | dice.choice(changes)]

    def bind(self) -> Methods:
        dice, source = self.dice, self.some_exchange()
        kind = self.model.exchanges.get(source, {}).get("type", "direct")
        if dice.chance(0.2):
            bind = {"method": "exchange.bind", "destination": self.some_exchange()}
        else:
            bind = {"method": "queue.bind", "destination": self.some_queue()}
        # The brokers hash differently, so they agree only while there is one destination.
        if kind == HASH and any(
            binding["source"] == source and binding["destination"] != bind["destination"]
            for binding in self.model.bindings
        ):
            return None
        return [bind | {"source": source} | dice.binding(kind)]

    def unbind(self) -> Methods:
        if not self.model.bindings:
            return None
        bind = self.dice.choice(self.model.bindings)
        change = {"key": "7"} if self.dice.chance(0.15) else {}
        return [bind | {"method": bind["method"].replace("bind", "unbind")} | change]

    def remove(self) -> Methods:
        dice, queue = self.dice, self.some_queue()
        purge = {"method": "queue.purge", "queue": queue}
        delete = purge | {"method": "queue.delete"} | dice.flags(if_unused=0.2, if_empty=0.2)
        exchange = {"method": "exchange.delete", "exchange": self.some_exchange()}
        return [dice.choice([purge, purge, delete, delete, exchange | dice.flags(if_unused=0.4)])]

    def message(self, exchange: str, key: str, index: int = 0) -> Data:
        publish = {"method": "basic.publish", "exchange": exchange, "key": key}
        body = self.dice.body(f"m{self.count}{'abcd'[index]}")
        content = {"properties": self.dice.properties(), "body": body}
        return publish | self.dice.flags(mandatory=0.4) | content

    def publish(self) -> Methods:
        dice = self.dice
        if dice.chance(0.5):
            exchange, key = "", self.some_queue()
        else:
            exchange = self.some_exchange()
            bound = [b["key"] for b in self.model.bindings if b["source"] == exchange]
            key = dice.choice([key for key in bound if key in KEYS] * 4 + KEYS)
        return [self.message(exchange, key, i) for i in range(dice.choice([1, 1, 1, 2, 3, 4]))]

    def republish(self) -> Methods:
        """As retry libraries do, with the history that the broker wrote."""
        dead = [e for e in self.model.received if "x-death" in e["properties"].get("headers", {})]
        if not dead:
            return None
        properties = self.dice.choice(dead)["properties"]
        return [self.message("", self.some_queue()) | {"properties": properties}]

    def get(self) -> Methods:
        name = self.some_queue()
        is_empty = name in self.model.queues and not self.model.queues[name].messages
        if is_empty and self.dice.chance(0.93):
            return None
        return [{"method": "basic.get", "queue": name} | self.dice.flags(no_ack=0.15)]

    def consume(self) -> Methods:
        dice, name = self.dice, self.some_queue()
        # Queues race for the room that a channel-wide prefetch leaves.
        if self.channel.has_shared_prefetch and self.consumed_queues() - {name}:
            return None
        consume = {"method": "basic.consume", "queue": name, "consumer": f"c{self.count}"}
        consume |= dice.flags(no_ack=0.15, exclusive=0.05, nowait=0.05)
        if "nowait" not in consume and dice.chance(0.05):
            consume["consumer"] = ""
        if dice.uses("consumer priorities", 0.8):
            consume["arguments"] = dice.table({"x-priority": dice.choice([-3, -1, 0, 1, 2, 5, 10])})
        priorities = [argument(c, "x-priority") or 0 for c in self.model.consumers_of(name)]
        is_rival = (argument(consume, "x-priority") or 0) in priorities
        if is_rival and not dice.features & {"competing", "single active"}:
            return None
        if self.channel.has_shared_prefetch:
            return [consume]
        # RabbitMQ's channel acks for such a consumer, so a prefetch races with limits and expiry.
        if "no_ack" in consume and self.model.is_quorum(name):
            return [{"method": "basic.qos"}, consume]
        if dice.chance(0.5):
            return [consume]
        return [{"method": "basic.qos", "count": dice.choice([1, 1, 2, 3])}, consume]

    def consumed_queues(self) -> set[str]:
        return {consumer["queue"] for consumer in self.channel.consumers.values()}

    def cancel(self) -> Methods:
        if not self.channel.consumers:
            return None
        consumer = self.dice.choice(list(self.channel.consumers))
        return [{"method": "basic.cancel", "consumer": consumer} | self.dice.flags(nowait=0.05)]

    def prefetch(self) -> Methods:
        qos = {"method": "basic.qos", "count": self.dice.choice([0, 1, 1, 2, 3])}
        if self.dice.uses("shared prefetch") and len(self.consumed_queues()) <= 1:
            qos["shared"] = self.dice.chance(0.9)
        return [qos]

    def settle(self) -> Methods:
        dice, unacked = self.dice, self.channel.unacked
        if not unacked:
            return None
        tag = dice.choice(list(unacked))
        name = dice.choice(["basic.nack", "basic.reject"])
        if dice.chance(0.1 if dice.uses("ring") else 0.3):
            name = "basic.ack"
        method = {"method": name, "tag": tag}
        if name != "basic.reject" and dice.chance(0.35):
            method |= {"multiple": True, "tag": tag if unacked[tag].is_ordered else 0}
        requeue = dice.flags(requeue=0.2 if dice.uses("ring") and not dice.uses("quorum") else 0.4)
        return [method if name == "basic.ack" else method | requeue]

    def recover(self) -> Methods:
        return [{"method": "basic.recover", "requeue": True}] if self.channel.unacked else None

    def close(self) -> Methods:
        scope = "connection" if self.dice.chance(0.2) else "channel"
        is_busy = self.channel.consumers or self.channel.unacked or self.channel.publishes
        return [{"method": f"{scope}.close", "code": 200}] if is_busy else None

    def select(self) -> Methods:
        if self.channel.mode and self.dice.chance(0.95):
            return None
        return [
            {"method": "tx.select" if self.dice.uses("transactions", 0.7) else "confirm.select"}
        ]

    def end_transaction(self) -> Methods:
        channel = self.channel
        if not channel.publishes and not channel.settlements:
            return None
        # A commit after a target was deleted is a listed difference.
        is_intact = all(targets <= self.model.queues.keys() for _, targets in channel.publishes)
        return [{"method": "tx.commit" if is_intact and self.dice.chance(0.8) else "tx.rollback"}]

    def reply(self) -> Methods:
        dice, addresses = self.dice, self.model.reply_addresses
        if addresses and dice.chance(0.7):
            address = dice.choice(addresses)
            if dice.chance(0.25):
                return [{"method": "queue.declare", "queue": address} | dice.flags(passive=0.7)]
            return [self.message("", address)]
        if REPLY_TO in self.consumed_queues() and dice.chance(0.95):
            request = self.message("", self.some_queue())
            request["properties"]["reply_to"] = REPLY_TO
            return [request]
        if self.on != self.layout[0] and dice.chance(0.8):
            return None
        if dice.chance(0.1):
            return [{"method": "queue.declare", "queue": REPLY_TO} | dice.flags(passive=0.7)]
        consume = {"method": "basic.consume", "queue": REPLY_TO, "consumer": f"r{self.count}"}
        return [consume | dice.flags(no_ack=0.95)]

    def mistake(self) -> Methods:
        dice, queue = self.dice, self.some_queue()
        publish = self.message("", queue)
        consume = {"method": "basic.consume", "queue": queue, "consumer": f"c{self.count}"}
        mistakes = [
            *[publish | {"properties": dice.bad_properties()}] * 4,
            publish | {"exchange": "@missing"},
            publish | {"immediate": True},
            {"method": dice.choice(["basic.ack", "basic.nack", "basic.reject"]), "tag": 999},
            {"method": "basic.recover"},
            {"method": "basic.cancel", "consumer": "missing"},
            {"method": dice.choice(["basic.get", "queue.purge", "queue.delete"]), "queue": "@no"},
            {"method": "queue.bind", "destination": queue, "source": "", "key": "a"},
            {"method": "queue.declare", "queue": "amq.mine", "arguments": {}},
            dice.exchange_declare(dice.choice(["amq.mine", ""])),
            {"method": "exchange.delete", "exchange": dice.choice(["", "@missing"])},
            consume | {"arguments": dice.table({"x-priority": dice.choice(["1", 1.0, True])})},
            *[consume | {"consumer": tag} for tag in list(self.channel.consumers)[:1]],
        ]
        if self.channel.mode != "tx":
            mistakes.append({"method": dice.choice(["tx.commit", "tx.rollback"])})
        return [dice.choice(mistakes)]
