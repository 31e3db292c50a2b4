"""Runs the commands of docs/migrating.md under a live application, across and back."""

import itertools
import os
import re
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults import PERSISTENT
from sites import PATIENCE_SECONDS, Site, eventually

GUIDE = Path(__file__).parents[3] / "docs/migrating.md"
FULL = {"configure": ".*", "write": ".*", "read": ".*"}
DEFINITIONS = {
    "users": [{"name": "shop", "password": "shop", "tags": []}],
    "vhosts": [{"name": "shop"}],
    "permissions": [{"user": user, "vhost": "shop", **FULL} for user in ("shop", "guest")],
    "global_parameters": [{"name": "cluster_name", "value": "first"}],
    "policies": [
        {"vhost": "shop", "name": "cap", "pattern": "^orders$", "definition": {"max-length": 10**6}}
    ],
}


class Application:
    """Each order goes to a queue that is worked on, and to one that nobody reads."""

    def __init__(self, site: Site) -> None:
        self.publishers_at: Site | None = site
        self.consumers_at: Site | None = site
        self.at: dict[str, Site] = {}
        self.confirmed = 0
        self.handled: Counter[int] = Counter()
        with site.channel("shop", "shop") as channel:
            channel.exchange_declare("orders", "topic", durable=True)
            for queue in ("orders", "audit"):
                channel.queue_declare(queue, durable=True)
                channel.queue_bind(queue, "orders", "order.*")

    def publish(self) -> None:
        while site := self.publishers_at:
            with site.channel("shop", "shop") as channel:
                channel.confirm_delivery()
                self.at["publishers"] = site
                while self.publishers_at is site:
                    body = b"%d" % self.confirmed
                    channel.basic_publish("orders", "order.new", body, PERSISTENT, mandatory=True)
                    self.confirmed += 1
                    channel.connection.sleep(0.005)

    def consume(self) -> None:
        while site := self.consumers_at:
            with site.channel("shop", "shop") as channel:
                channel.basic_qos(prefetch_count=10)
                self.at["consumers"] = site
                for method, _, body in channel.consume("orders", inactivity_timeout=0.05):
                    if method:
                        self.handled[int(body)] += 1
                        channel.basic_ack(method.delivery_tag)
                    if self.consumers_at is not site:
                        break

    def await_service(self) -> None:
        """Until an order that is published from now on has been handled."""
        later = self.confirmed + 20
        eventually("orders are being handled", lambda: later in self.handled)


def follow(old: Site, new: Site, application: Application, folder: Path) -> None:
    preamble, *blocks = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    copy, federate, drain, is_drained, remove = blocks
    env = os.environ | {
        "PATH": f"{Path(os.environ['SHARDMQ']).parent}:{os.environ['PATH']}",
        "OLD_API": f"http://127.0.0.1:{old.api.port}",
        "NEW_API": f"http://127.0.0.1:{new.api.port}",
        "OLD_AMQP": f"amqp://guest:guest@127.0.0.1:{old.port}",
    }

    def shell(block: str, check: bool = True) -> bool:
        command = ["bash", "-euo", "pipefail", "-c", preamble + block]
        where = {"cwd": folder, "env": env, "stdout": subprocess.DEVNULL}
        done = subprocess.run(command, check=check, timeout=PATIENCE_SECONDS, **where)
        application.await_service()
        return done.returncode == 0

    shell(copy)
    shell(federate)
    with new.channel("shop") as channel:
        assert channel.queue_declare("orders", passive=True).method.message_count == 0
    for role in ("consumers", "publishers"):
        setattr(application, f"{role}_at", new)
        eventually(f"the {role} have moved", lambda role=role: application.at[role] is new)
        application.await_service()
    with old.channel("shop") as channel:
        unread = channel.queue_declare("audit", passive=True).method.message_count
    audit = "queues/shop/audit"
    eventually(
        "its counts are current", lambda: old.api.must("GET", audit).get("messages") == unread
    )
    effective = "queues/shop/orders"
    eventually(
        "the policy holds", lambda: new.api.must("GET", effective)["policy"] == "migrating-cap"
    )
    eventually("the old queues are empty", lambda: shell(drain) and shell(is_drained, check=False))
    shell(remove)
    assert [it["name"] for it in new.api.must("GET", "policies")] == ["cap"]
    print(f"moved to {new.name} after {application.confirmed} orders")


def run(shardmq: Site, rabbitmq: Site, folder: Path) -> None:
    rabbitmq.api.must("POST", "definitions", DEFINITIONS)
    application = Application(rabbitmq)
    with ThreadPoolExecutor() as pool:
        publisher, consumer = pool.submit(application.publish), pool.submit(application.consume)
        try:
            application.await_service()
            follow(rabbitmq, shardmq, application, folder)
            follow(shardmq, rabbitmq, application, folder)
            application.publishers_at = None
            publisher.result()
            orders = set(range(application.confirmed))
            eventually("every order is handled", lambda: len(application.handled) == len(orders))
        finally:
            application.publishers_at = application.consumers_at = None
            publisher.result()
            consumer.result()
    with rabbitmq.channel("shop", "shop") as channel:
        deliveries = channel.consume("audit", True, inactivity_timeout=PATIENCE_SECONDS)
        audited = {int(it[2] or -1) for it in itertools.islice(deliveries, len(orders))}
    assert set(application.handled) == orders == audited
    repeats = application.handled.total() - len(orders)
    print(f"{len(orders)} orders were confirmed, handled and audited; {repeats} came twice")
